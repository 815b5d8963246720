// gemmloom bench: verifies every product of a sheet, and times it against peers.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/blas.hpp"
#include "cli/method_flags.hpp"
#include "cli/scale_fields.hpp"
#include "cli/summary.hpp"
#include "cli/text.hpp"
#include "jit/headers.hpp"
#include "support/files.hpp"

namespace gemmloom::cli {
namespace {

namespace fs = std::filesystem;

/// The sheet's rows for each type that --dtype lists. A row with a type of its own comes once.
std::vector<SheetRow> read_rows(const std::string& file, Fields defaults) {
  const std::string list = lower_case(defaults.contains("dtype") ? defaults["dtype"] : "bf16");
  const std::vector<std::string> dtypes = split_list(list == "all" ? "bf16,f16,f32,f64" : list);
  std::vector<SheetRow> rows;
  std::set<std::pair<std::string, std::string>> seen;
  for (const std::string& dtype : dtypes) {
    parse_format(dtype);
    defaults["dtype"] = dtype;
    const Sheet sheet = read_sheet(file, defaults);
    if (rows.empty()) note_ignored_columns(sheet);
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

/// The file that `output` leads to. It is checked now, not after minutes of measuring.
fs::path results_path(const std::string& output, const std::string& sheet) {
  fs::path path = fs::weakly_canonical(fs::absolute(output));
  const auto refuse = [&](std::string_view cause) {
    throw Error(fmt::format("cannot write the results to {}: {}", output, cause));
  };
  if (fs::exists(path)) {
    if (!fs::is_regular_file(path)) refuse("it is not a regular file");
    if (fs::equivalent(path, sheet)) refuse("it is the sheet; choose another name");
    if (access(path.c_str(), W_OK) != 0) refuse("it is read-only");
  }
  if (!fs::is_directory(path.parent_path()) || access(path.parent_path().c_str(), W_OK) != 0) {
    refuse("its folder is missing or read-only");
  }
  return path;
}

Json document_of(const std::vector<Result>& results, const Device& device) {
  Json groups = Json::array();
  for (const GroupSummary& group : summarize(results)) {
    groups.push_back({{"group", group.group},
                      {"dtype", group.dtype},
                      {"peer", group.peer},
                      {"geometric_mean", group.geometric_mean},
                      {"improved", group.improved},
                      {"neutral", group.neutral},
                      {"regressed", group.regressed}});
  }
  return {{"results", records_of(results, device)}, {"groups", groups}};
}

/// A row's own config and limits bind us and the baseline, and no other peer.
std::vector<Contender> for_row(std::vector<Contender> contenders, const SheetRow& row,
                               const SharedFlags& shared) {
  for (Contender& contender : contenders) {
    if (&contender != &contenders.front() && !contender.baseline) continue;
    contender.request = shared.for_row(row.fields).request();
    contender.limits = row.workload.limits;
  }
  return contenders;
}

class Bench final : public Command {
 public:
  std::vector<Flag> flags() override {
    std::vector<Flag> all = {
        {"sheet", "A CSV file with a product in each row; flags fill in what it leaves out",
         &sheet_},
        {"--against",
         "A peer: cublas or rocblas (default), cublas-best or a configuration; may be repeated",
         &against_},
        {"--against-kernel-dir", "A peer: the same configuration, built from this kernel folder",
         &against_kernel_dir_},
        {"--group", "Only the rows of these groups", &groups_},
        {"-o,--output", "Write the results to this CSV file", &output_},
    };
    for (const Flag& flag : method_.flags()) all.push_back(flag);
    return all;
  }

  Exit run(const SharedFlags& shared) override {
    std::vector<SheetRow> rows = read_rows(sheet_, shared.fields);
    keep_groups(rows, groups_);
    const fs::path output = output_.empty() ? fs::path() : results_path(output_, sheet_);
    Device& device = shared.device();
    const Method method = method_.method(shared);
    const std::vector<Contender> contenders = line_up(shared, device);

    std::vector<Contest> contests;
    for (const SheetRow& row : rows) {
      at_place(row.place, [&] {
        contests.emplace_back(device, row, for_row(contenders, row, shared), shared.emulator_limit);
      });
    }
    if (const std::string why = shared.why_no_gpu(); !why.empty()) {
      fmt::print(stderr, "no GPU: {}\n", why);
    }
    fmt::print(stderr, "compiling kernels for {}\n", device.name());
    Contest::compile(contests);

    std::vector<Result> results;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      at_place(rows[i].place, [&] { results.push_back({rows[i], contests[i].hold(method)}); });
      // After every row, so that an interrupted run keeps what it measured.
      if (!output.empty()) replace_file(output, to_csv(records_of(results, device)));
      fmt::print(stderr, "[{}/{}] {}\n", i + 1, rows.size(), progress_line(results.back()));
    }
    if (shared.json) {
      print_json(document_of(results, device));
    } else {
      fmt::print("{}", report(results, device));
    }
    return has_finding(results) ? Exit::finding : Exit::good;
  }

 private:
  /// Peers never use the user's pipeline, so that it can be timed against a built-in one.
  [[nodiscard]] std::vector<Contender> line_up(const SharedFlags& shared,
                                               const Device& device) const {
    std::vector<Contender> all = {{.label = "gemmloom", .tree = shared.tree()}};
    const bool by_default = against_.empty() && against_kernel_dir_.empty() && !device.emulated();
    const Blas& blas = blas_for(device.chip());
    for (const std::string& peer : by_default ? std::vector<std::string>{blas.label} : against_) {
      if (std::ranges::find(all, peer, &Contender::label) != all.end()) {
        throw Error(fmt::format("--against: '{}' is taking part already", peer));
      }
      if (peer.find('=') != std::string::npos) {
        all.push_back({.label = peer, .request = peer, .tree = {shared.kernel_dir}});
      } else if (peer != "cublas" && peer != "cublas-best" && peer != "rocblas") {
        throw Error(
            fmt::format("--against takes cublas, cublas-best, rocblas or a configuration such as "
                        "pipeline=memory, not '{}'",
                        peer));
      } else if (!device.emulated() && !peer.starts_with(blas.label)) {
        throw Error(fmt::format("--against: {} does not run on {}; use {}", peer, device.name(),
                                blas.label));
      } else if (!by_default && !device.emulated() && !blas.available()) {
        throw Error(fmt::format("--against: {} cannot be loaded; add its folder to LD_LIBRARY_PATH",
                                blas.library));
      } else {
        all.push_back({.label = peer, .blas_choices = peer == "cublas-best" ? 8 : 1});
      }
    }
    if (!against_kernel_dir_.empty()) {
      const KernelTree tree{against_kernel_dir_};
      at_place("--against-kernel-dir", [&] { jit::headers_of(tree); });
      all.push_back({.label = "kernel-dir", .tree = tree, .baseline = true});
    }
    return all;
  }

  std::string sheet_;
  std::vector<std::string> against_;
  std::string against_kernel_dir_;
  std::vector<std::string> groups_;
  std::string output_;
  MethodFlags method_;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<Bench>(); }

}  // namespace gemmloom::cli
