// gemmloom explain and configs: why a product gets its configuration, and which it could have.
#include <nlohmann/json.hpp>

#include "backend/dry_run.hpp"
#include "cli/explanation.hpp"
#include "cli/plot.hpp"
#include "measure/table.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "verify/operation.hpp"

namespace gemmloom::tools {
namespace {

struct Gemm {
  const SheetRow* row;
  Workload workload;
  std::string request;
  Explanation explanation;

  [[nodiscard]] Json brief() const {
    Json record = {{"group", row->group}, {"name", row->name}};
    record["operation"] = row->operation ? Json(row->summary()) : Json();
    record.update(explanation.brief());
    return record;
  }

  [[nodiscard]] std::string summary() const {
    return (row->operation ? row->summary() + ", as " : "") + summary_of(workload.problem);
  }
};

std::vector<Gemm> gemms_of(const std::vector<SheetRow>& rows, const SharedFlags& shared) {
  const Chip& chip = shared.device().chip();
  const Tuning& tuning = tuning_in_use();
  std::vector<Gemm> gemms;
  for (const SheetRow& row : rows) {
    at_place(row.place, [&] {
      const std::string request = shared.for_row(row.fields).request();
      for (const Workload& workload : row.gemms(chip, request)) {
        gemms.push_back({&row, workload, request, {workload, chip, request, tuning}});
      }
    });
  }
  if (gemms.empty()) fail("there is no GEMM with a launch of its own to explain");
  return gemms;
}

Plot roofline(const std::vector<Gemm>& gemms, const Chip& chip) {
  Plot plot{fmt::format("Roofline of {}, with predicted speeds", chip.name),
            "flops for each byte of the operands", "TFLOPS"};
  std::map<double, double> ridges;  // by peak
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  for (const Gemm& gemm : gemms) {
    const Explanation& its = gemm.explanation;
    if (its.flops() == 0) continue;
    const double per_byte = its.flops() / its.bytes();
    plot.add(gemm.row->group.empty() ? "predicted" : gemm.row->group,
             {per_byte, its.flops() / its.choice().predicted_us / 1e6, gemm.summary()});
    ridges[its.intensity().peak_flops_per_us] = its.intensity().ridge;
    least = std::min({least, per_byte / 2, its.intensity().ridge / 10});
    most = std::max({most, per_byte * 2, its.intensity().ridge * 10});
  }
  for (const auto& [peak, ridge] : ridges) {
    for (const double x : {least, ridge, most}) {
      plot.add(fmt::format("roof at {:.0f} TFLOPS", peak / 1e6),
               {x, std::min(x, ridge) * chip.memory_bytes_per_us / 1e6}, true);
    }
  }
  return plot;
}

void print_sheet(const std::vector<Gemm>& gemms, const Chip& chip, bool json) {
  Json products = Json::array();
  Table table = {
      {"group", "name", "product", "intensity", "class", "bound", "predicted us", "config"}};
  for (const Gemm& gemm : gemms) {
    const Json& brief = products.emplace_back(gemm.brief());
    table.push_back({gemm.row->group, gemm.row->name, gemm.summary(), brief["intensity"].dump(),
                     brief["size_class"], brief["bound"],
                     fmt::format("{:.2f}", gemm.explanation.choice().predicted_us),
                     brief["config"]});
  }
  if (json) return print_json({{"chip", chip.name}, {"products", products}});
  fmt::print("{}\n\n{}", chip.name, aligned(table));
}

void print_changes(const std::vector<Gemm>& gemms, const Chip& chip, const Tuning& other,
                   bool json) {
  Json changes = Json::array();
  Table table = {{"group", "name", "product", "intensity", "change"}};
  for (const Gemm& gemm : gemms) {
    const Workload& workload = gemm.workload;
    const std::string now = to_string(gemm.explanation.choice().config);
    const std::string then =
        to_string(choose_config(workload.problem, chip, gemm.request, workload.limits, other));
    if (then == now) continue;
    Json& record = changes.emplace_back(gemm.brief());
    record["other_config"] = then;
    table.push_back({gemm.row->group, gemm.row->name, gemm.summary(), record["intensity"].dump(),
                     settings_changed(now, then)});
  }
  if (json) return print_json({{"chip", chip.name}, {"gemms", gemms.size()}, {"changes", changes}});
  fmt::print("{} of {} choices on {} would change\n", changes.size(), gemms.size(), chip.name);
  if (!changes.empty()) fmt::print("\n{}", aligned(table));
}

/// Every launch of a product or an operation, in turn.
Json launches_of(const SheetRow& row, const SharedFlags& shared) {
  const Program program =
      row.rehearse(shared.device().chip(), shared.request(), row.workload.limits);
  Json launches = Json::array();
  program.bind(nullptr, [&](const Kernel& kernel, const Launch& launch) {
    launches.push_back({{"kernel", source_of(kernel).name}, {"workgroups", launch.workgroups}});
  });
  return launches;
}

class Explain final : public Command {
 public:
  std::vector<Flag> flags() override {
    return sheet_.before(
        {{"--top", "How many candidates to show (default 10)", &top_},
         {"--all", "Show every candidate, and every rejected one", &all_},
         {"--against", "List the choices that this other tuning file would change", &against_},
         {"--plot", "Write a roofline plot to this SVG file", &plot_}},
        /*required=*/false);
  }

  Exit run(const SharedFlags& shared) override {
    const std::filesystem::path plot = plot_file(plot_, {sheet_.file(), against_});
    const Chip& chip = shared.device().chip();
    const std::vector<SheetRow> rows =
        sheet_.file().empty() ? std::vector{row_of(shared)} : sheet_.rows(shared);
    const std::vector<Gemm> gemms = gemms_of(rows, shared);
    const Tuning other = against_.empty() ? Tuning() : Tuning(against_);
    if (!plot.empty()) replace_file(plot, roofline(gemms, chip).svg());

    if (!against_.empty()) {
      print_changes(gemms, chip, other, shared.json);
    } else if (!sheet_.file().empty()) {
      print_sheet(gemms, chip, shared.json);
    } else {
      print_in_full(gemms, launches_of(rows.front(), shared), shared.json);
    }
    return Exit::good;
  }

 private:
  void print_in_full(const std::vector<Gemm>& gemms, const Json& launches, bool json) const {
    const std::size_t top = all_ ? std::numeric_limits<std::size_t>::max() : top_;
    if (json) {
      Json document = gemms.front().explanation.document(top);
      document["launches"] = launches;
      for (const Gemm& later : std::span(gemms).subspan(1)) {
        document["later_gemms"].push_back(later.explanation.document(top));
      }
      return print_json(document);
    }
    if (gemms.front().row->operation) fmt::print("operation  {}\n", gemms.front().row->summary());
    for (const Gemm& gemm : gemms) {
      fmt::print("{}{}", &gemm == &gemms.front() ? "" : "\n", gemm.explanation.text(top, all_));
    }
    Table table = {{"launch", "workgroups"}};
    for (const Json& launch : launches)
      table.push_back({launch["kernel"], launch["workgroups"].dump()});
    fmt::print("\n{}", aligned(table));
  }

  SheetFlags sheet_;
  int64_t top_ = 10;
  bool all_ = false;
  std::string against_;
  std::string plot_;
};

class Configs final : public Command {
 public:
  Exit run(const SharedFlags& shared) override {
    const Device& device = shared.device();
    const Workload workload = shared.workload(default_extent(device));
    std::vector<std::string> configs;
    for (const Candidate& candidate :
         rank_configs(workload.problem, device.chip(), shared.request(), workload.limits)) {
      configs.push_back(to_string(candidate.config));
    }
    if (shared.json) {
      print_json({{"chip", device.chip().name}, {"configs", configs}});
    } else {
      for (const std::string& config : configs) fmt::print("{}\n", config);
    }
    return Exit::good;
  }
};

}  // namespace

std::unique_ptr<Command> make_explain() { return std::make_unique<Explain>(); }

std::unique_ptr<Command> make_configs() { return std::make_unique<Configs>(); }

}  // namespace gemmloom::tools
