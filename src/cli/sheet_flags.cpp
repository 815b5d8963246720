#include "cli/sheet_flags.hpp"

#include <fmt/format.h>

#include <set>

#include "cli/scale_fields.hpp"
#include "cli/text.hpp"

namespace gemmloom::cli {
namespace {

std::vector<SheetRow> read_rows(const std::string& file, Fields defaults) {
  const std::string list = lower_case(defaults.contains("dtype") ? defaults["dtype"] : "bf16");
  const std::vector<std::string> dtypes = split_list(list == "all" ? "bf16,f16,f32,f64" : list);
  std::vector<SheetRow> rows;
  std::set<std::pair<std::string, std::string>> seen;
  for (const std::string& dtype : dtypes) {
    parse_format(dtype);
    defaults["dtype"] = dtype;
    const Sheet sheet = read_sheet(file, defaults);
    if (rows.empty()) note_what_is_ignored(sheet);
    for (const SheetRow& row : sheet.rows) {
      if (seen.emplace(row.place, row.fields.at("dtype")).second) rows.push_back(row);
    }
  }
  return rows;
}

void keep_groups(std::vector<SheetRow>& rows, const std::vector<std::string>& lists) {
  if (lists.empty()) return;
  std::set<std::string> present;
  for (const SheetRow& row : rows) present.insert(lower_case(row.group));
  std::set<std::string> wanted;
  for (const std::string& list : lists) {
    // A group's own name may hold a comma.
    const std::string whole = lower_case(list);
    for (const std::string& group :
         present.contains(whole) ? std::vector{whole} : split_list(whole)) {
      if (!present.contains(group)) {
        throw Error(fmt::format("--group: the sheet has no group '{}', only '{}'", group,
                                fmt::join(present, "', '")));
      }
      wanted.insert(group);
    }
  }
  std::erase_if(rows, [&](const SheetRow& row) { return !wanted.contains(lower_case(row.group)); });
}

}  // namespace

std::vector<Flag> SheetFlags::flags(bool required) {
  return {{"sheet", "A CSV file with a product in each row; flags fill in what it leaves out",
           &file_, !required},
          {"--group", "Only the rows of these groups", &groups_}};
}

std::vector<SheetRow> SheetFlags::rows(const SharedFlags& shared) const {
  std::vector<SheetRow> rows = read_rows(file_, shared.fields);
  keep_groups(rows, groups_);
  return rows;
}

SheetRow row_of(const SharedFlags& shared) {
  SheetRow row{.fields = shared.fields};
  if (!row.read_operation()) row.workload = shared.workload(default_extent(shared.device()));
  return row;
}

}  // namespace gemmloom::cli
