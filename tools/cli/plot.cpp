#include "cli/plot.hpp"

#include <nlohmann/json.hpp>

#include "cli/command.hpp"
#include "support/text.hpp"

namespace gemmloom::tools {
namespace {

constexpr double left = 70, right = 630, top = 40, bottom = 410, legend_step = 18;
constexpr std::array colours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                "#e69f00", "#56b4e9", "#882255", "#999933"};

std::string xml_text(const std::string& text) {
  // One byte that is not UTF-8 would make a viewer refuse the whole file.
  using Json = nlohmann::json;
  const std::string valid =
      Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string escaped;
  for (const char c : valid) {
    const bool control = static_cast<unsigned char>(c) < ' ';
    escaped += c == '<' || c == '>' || c == '&' ? fmt::format("&#{};", int{c})
                                                : std::string(1, control ? ' ' : c);
  }
  return escaped;
}

std::string text_at(double x, double y, std::string_view attributes, const std::string& text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                     xml_text(text));
}

class Axis {
 public:
  Axis(const Plot& plot, double Plot::Point::*coordinate, double from, double to)
      : from_(from), to_(to) {
    std::vector<double> values;
    for (const Plot::Series& series : plot.series) {
      for (const Plot::Point& point : series.points) values.push_back(point.*coordinate);
    }
    if (values.empty()) values.push_back(1);
    const auto [least, most] = std::ranges::minmax(values);
    const double margin = std::max(std::pow(most / least, 0.04), 1.01);
    least_ = least / margin;
    most_ = most * margin;
  }

  [[nodiscard]] double place(double value) const {
    return from_ + (to_ - from_) * std::log(value / least_) / std::log(most_ / least_);
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> ticks;
    const auto add = [&](double value) {
      if (value >= least_ && value <= most_) ticks.push_back(value);
    };
    const auto decade = [](double value) {
      return static_cast<int>(std::floor(std::log10(value)));
    };
    if (most_ > 10 * least_) {
      for (int power = decade(least_); power <= decade(most_); ++power) {
        for (const int digit : {1, 2, 5}) {
          if (digit == 1 || most_ < 3000 * least_) add(digit * std::pow(10, power));
        }
      }
      return ticks;
    }
    const double rough = (most_ - least_) / 4;
    const double unit = std::pow(10, decade(rough));
    const double step = unit * (rough >= 5 * unit ? 5 : rough >= 2 * unit ? 2 : 1);
    for (int i = 0; i < 12; ++i) add((std::ceil(least_ / step) + i) * step);
    return ticks;
  }

 private:
  double from_, to_, least_, most_;
};

std::string grid(const Axis& x, const Axis& y) {
  std::string text;
  for (const double tick : x.ticks()) {
    text += fmt::format("<path d='M{:.1f} {}V{}' stroke='#ddd'/>\n", x.place(tick), top, bottom);
    text += text_at(x.place(tick), bottom + 16, "text-anchor='middle'", fmt::format("{:g}", tick));
  }
  for (const double tick : y.ticks()) {
    text += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", left, y.place(tick), right);
    text += text_at(left - 6, y.place(tick) + 4, "text-anchor='end'", fmt::format("{:g}", tick));
  }
  return text;
}

std::string marks(const Plot::Series& series, const Axis& x, const Axis& y, const char* colour) {
  std::string text;
  for (const Plot::Point& point : series.points) {
    text += series.joined
                ? fmt::format("{:.1f},{:.1f} ", x.place(point.x), y.place(point.y))
                : fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='4'><title>{}</title></circle>\n",
                              x.place(point.x), y.place(point.y), xml_text(point.label));
  }
  return series.joined
             ? fmt::format("<polyline points='{}' fill='none' stroke='{}'/>\n", text, colour)
             : fmt::format("<g fill='{}' fill-opacity='0.75'>\n{}</g>\n", colour, text);
}

}  // namespace

void Plot::add(const std::string& name, const Point& point, bool joined) {
  if (!std::isfinite(std::log(point.x) + std::log(point.y))) return;
  const auto found = std::ranges::find(series, name, &Series::name);
  (found == series.end() ? series.emplace_back(Series{name, {}, joined}) : *found)
      .points.push_back(point);
}

std::string Plot::svg() const {
  const Axis x(*this, &Point::x, left, right);
  const Axis y(*this, &Point::y, bottom, top);
  const double legend_end = top + legend_step * static_cast<double>(series.size() + 1);
  std::string text = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n{}",
      right + 210, std::max(bottom + 50, legend_end), grid(x, y));
  text += text_at(left, top - 16, "font-size='15'", title);
  text += text_at((left + right) / 2, bottom + 38, "text-anchor='middle'", x_axis);
  text += text_at(-(top + bottom) / 2, 18, "text-anchor='middle' transform='rotate(-90)'", y_axis);
  for (std::size_t i = 0; i < series.size(); ++i) {
    const char* colour = colours.at(i % colours.size());
    text += marks(series[i], x, y, colour);
    text += text_at(right + 16, top + legend_step * static_cast<double>(i + 1),
                    fmt::format("fill='{}'", colour),
                    (series[i].joined ? "— " : "● ") + series[i].name);
  }
  return text + "</svg>\n";
}

std::filesystem::path plot_file(const std::string& name, const std::vector<std::string>& inputs) {
  if (!name.empty() && !lower_case(name).ends_with(".svg"))
    fail("--plot writes SVG: give a name that ends in .svg, not '{}'", name);
  return output_file(name, "the plot", inputs);
}

}  // namespace gemmloom::tools
