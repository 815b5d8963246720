// The flags with which a command is given a sheet, and some of its rows.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/sheet.hpp"

namespace gemmloom::cli {

class SheetFlags {
 public:
  std::vector<Flag> flags(bool required = true);

  [[nodiscard]] const std::string& file() const { return file_; }
  /// The wanted groups' rows, for each type that --dtype lists. A row with a type of its own comes
  /// once.
  [[nodiscard]] std::vector<SheetRow> rows(const SharedFlags& shared) const;

 private:
  std::string file_;
  std::vector<std::string> groups_;
};

/// What the flags alone describe.
SheetRow row_of(const SharedFlags& shared);

}  // namespace gemmloom::cli
