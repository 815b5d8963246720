// A scatter plot on logarithmic axes, as SVG.
#pragma once

#include <filesystem>

#include "support/basics.hpp"

namespace gemmloom::tools {

struct Plot {
  struct Point {
    double x = 0, y = 0;
    /// Shown under the pointer.
    std::string label{};
  };
  struct Series {
    std::string name;
    std::vector<Point> points{};
    bool joined = false;
  };

  std::string title, x_axis, y_axis;
  std::vector<Series> series{};

  /// To the series of this name, which is added if need be. Points that are not above 0 have no
  /// place, and are left out.
  void add(const std::string& name, const Point& point, bool joined = false);
  [[nodiscard]] std::string svg() const;
};

/// As output_file, for the value of --plot.
std::filesystem::path plot_file(const std::string& name, const std::vector<std::string>& inputs);

}  // namespace gemmloom::tools
