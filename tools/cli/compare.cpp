// gemmloom compare: what changed between two results files, as Markdown for a pull request.
#include <nlohmann/json.hpp>

#include "cli/plot.hpp"
#include "measure/comparison.hpp"
#include "measure/table.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gemmloom::tools {
namespace {

std::string devices_of(const std::vector<Measurement>& results) {
  std::set<std::string> devices;
  for (const Measurement& measurement : results) devices.insert(measurement.device);
  return fmt::format("{}", fmt::join(devices, " and "));
}

/// The first columns of every table of products.
std::vector<std::string> with_labels(const SheetRow& row, const std::vector<std::string>& more) {
  std::vector<std::string> cells = {row.group, row.name, row.summary()};
  cells.insert(cells.end(), more.begin(), more.end());
  return cells;
}

std::string section(std::string_view title, const Table& table) {
  return table.size() > 1 ? fmt::format("\n### {}\n\n{}", title, markdown(table)) : "";
}

Table table_of_groups(const Comparison& comparison) {
  Table table = {{"Group", "Type", "Geometric mean", "Improved", "Neutral", "Regressed"}};
  std::vector<GroupSummary> groups = comparison.groups;
  if (groups.size() > 1) groups.push_back(comparison.all);
  for (const GroupSummary& group : groups) {
    table.push_back({group.group, group.dtype, fmt::format("{:.3f}x", group.geometric_mean),
                     std::to_string(group.improved), std::to_string(group.neutral),
                     std::to_string(group.regressed)});
  }
  return table;
}

Table table_of_movers(std::vector<Movement> movements, Change change, std::size_t top) {
  std::erase_if(movements, [&](const Movement& movement) { return movement.change != change; });
  std::ranges::stable_sort(movements, {}, [](const Movement& movement) {
    return -std::abs(std::log(movement.speedup));
  });
  Table table = {
      {"Group", "Name", "Product", "Old us", "New us", "Speedup", "Band", "Configuration"}};
  for (const Movement& it : std::span(movements).first(std::min(top, movements.size()))) {
    table.push_back(with_labels(
        it.after.row,
        {fmt::format("{:.2f}", it.before.microseconds.value_or(0)),
         fmt::format("{:.2f}", it.after.microseconds.value_or(0)),
         fmt::format("{:.3f}x", it.speedup), fmt::format("{:.1f}%", 100 * neutral_band(it.noise)),
         it.before.config == it.after.config
             ? "the same"
             : settings_changed(it.before.config, it.after.config)}));
  }
  return table;
}

std::string report_of(const Comparison& comparison, std::size_t top) {
  Table wrong = {{"Group", "Name", "Product", "Failure"}};
  for (const Measurement& it : comparison.wrong) wrong.push_back(with_labels(it.row, {it.failure}));
  Table alone = {{"Group", "Name", "Product", "Timed in"}};
  for (const Measurement& it : comparison.only_old) alone.push_back(with_labels(it.row, {"old"}));
  for (const Measurement& it : comparison.only_new) alone.push_back(with_labels(it.row, {"new"}));
  return section("Wrong results", wrong) + section("By group", table_of_groups(comparison)) +
         section("Largest regressions",
                 table_of_movers(comparison.movements, Change::regressed, top)) +
         section("Largest improvements",
                 table_of_movers(comparison.movements, Change::improved, top)) +
         section("Not compared", alone);
}

Json labels_of(const SheetRow& row) {
  return {{"group", row.group}, {"name", row.name}, {"product", row.summary()}};
}

Json document_of(const Comparison& comparison) {
  Json document = record_of(comparison.all);
  for (const char* label : {"group", "dtype"}) document.erase(label);
  document["groups"] = Json::array();
  for (const GroupSummary& group : comparison.groups)
    document["groups"].push_back(record_of(group));
  document["products"] = Json::array();
  for (const Movement& it : comparison.movements) {
    document["products"]
        .emplace_back(labels_of(it.after.row))
        .update({{"old_us", it.before.microseconds.value_or(0)},
                 {"new_us", it.after.microseconds.value_or(0)},
                 {"speedup", it.speedup},
                 {"band", neutral_band(it.noise)},
                 {"change", name_of(it.change)},
                 {"old_config", it.before.config},
                 {"new_config", it.after.config}});
  }
  const auto add_list = [&](const char* name, const std::vector<Measurement>& list) {
    document[name] = Json::array();
    for (const Measurement& it : list) document[name].push_back(labels_of(it.row));
  };
  add_list("wrong", comparison.wrong);
  add_list("only_old", comparison.only_old);
  add_list("only_new", comparison.only_new);
  return document;
}

Plot plot_of(const Comparison& comparison, const std::string& title) {
  Plot plot{title, "old time in microseconds", "speedup: old time over new"};
  for (const Movement& it : comparison.movements) {
    const SheetRow& row = it.after.row;
    const double time = it.before.microseconds.value_or(0);
    plot.add("no change", {time, 1}, true);
    plot.add(row.group.empty() ? "products" : row.group,
             {time, it.speedup, row.name + ' ' + row.summary()});
  }
  return plot;
}

class Compare final : public Command {
 public:
  [[nodiscard]] bool takes_product() const override { return false; }

  std::vector<Flag> flags() override {
    return {{"old", "The results from before the change, as `bench -o` wrote them", &old_},
            {"new", "The results from after it", &new_},
            {"--top", "How many of the largest movers to show each way (default 10)", &top_},
            {"--plot", "Write a plot of the speedups to this SVG file", &plot_}};
  }

  Exit run(const SharedFlags& shared) override {
    const std::filesystem::path plot = plot_file(plot_, {old_, new_});
    const std::vector<Measurement> before = read_results(old_);
    const std::vector<Measurement> after = read_results(new_);
    const Comparison comparison(before, after);
    if (comparison.movements.empty() && comparison.wrong.empty())
      fail("no product has a time in both {} and {}{}", old_, new_,
           comparison.only_old.empty() || comparison.only_new.empty()
               ? "; runs on the emulator have no times"
               : "");
    const std::string title = fmt::format("{} against {}", new_, old_);
    if (!plot.empty()) replace_file(plot, plot_of(comparison, title).svg());

    if (shared.json) {
      print_json(document_of(comparison));
    } else {
      const GroupSummary& all = comparison.all;
      const std::string cards = devices_of(before) == devices_of(after)
                                    ? "On " + devices_of(after)
                                    : fmt::format("On different cards ({}, then {})",
                                                  devices_of(before), devices_of(after));
      fmt::print("## {}\n\n{}: **{:.3f}x**, with {} improved, {} neutral and {} regressed.{}\n{}",
                 markdown_text(title), markdown_text(cards), all.geometric_mean, all.improved,
                 all.neutral, all.regressed,
                 comparison.only_old.empty()
                     ? ""
                     : fmt::format(" **The new file has no time for {} of the old products.**",
                                   comparison.only_old.size()),
                 report_of(comparison, top_));
    }
    const bool worse =
        comparison.all.regressed > 0 || !comparison.wrong.empty() || !comparison.only_old.empty();
    return worse ? Exit::finding : Exit::good;
  }

 private:
  std::string old_, new_;
  int64_t top_ = 10;
  std::string plot_;
};

}  // namespace

std::unique_ptr<Command> make_compare() { return std::make_unique<Compare>(); }

}  // namespace gemmloom::tools
