// gemmloom tune: verifies and times each product's top candidates, and stores the fastest.
#include <nlohmann/json.hpp>

#include "cli/command.hpp"
#include "select/selector.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gemmloom::tools {
namespace {

namespace fs = std::filesystem;

constexpr int64_t most_candidates = 1000;

/// One row's work. With no candidates, `status` says why there is none.
struct Job {
  const SheetRow* row = nullptr;
  ProductKey key{};
  /// The present choice comes first.
  std::vector<Contender> candidates{};
  std::string status{};
};

/// The size rule for MFMA's instruction is a guess, so both get their turn.
void mix_instructions(std::vector<Candidate>& ranked) {
  std::ranges::stable_sort(ranked, {}, [](const Candidate& candidate) {
    return std::pair(candidate.standing == Standing::other_pipeline, candidate.predicted_us);
  });
}

/// An operation may answer a configuration by taking another route, with another GEMM.
bool keeps_its_gemm(const SheetRow& row, const Problem& problem, const Chip& chip,
                    const std::string& config) {
  try {
    const std::vector<Workload> gemms = row.gemms(chip, config);
    return gemms.size() == 1 && gemms.front().problem == problem;
  } catch (const Error&) {
    return false;
  }
}

std::vector<Outcome> hold(Device& device, const SheetRow& row,
                          const std::vector<Contender>& contenders, const Method& method) {
  const Contest contest(device, row, contenders, 0);
  Contest::compile({&contest, 1});
  return contest.hold(method);
}

/// The present choice, and the two fastest of the others.
std::vector<Contender> finalists(std::vector<Outcome> heats) {
  std::erase_if(heats, [](const Outcome& outcome) { return !outcome.microseconds; });
  std::ranges::stable_sort(heats.begin() + 1, heats.end(), {}, &Outcome::microseconds);
  std::vector<Contender> best;
  for (std::size_t i = 0; i < std::min<std::size_t>(heats.size(), 3); ++i) {
    best.push_back(heats[i].contender);
  }
  return best;
}

class Tune final : public Command {
 public:
  std::vector<Flag> flags() override {
    return method_.after(sheet_.before(
        {{"-o,--output", "The tuning file to make or add to (default tuning.json)", &output_},
         {"--top", "How many candidates to time for each product (default 8)", &top_},
         {"--again", "Also time the products that the file has already", &again_}}));
  }

  Exit run(const SharedFlags& shared) override {
    unsetenv(tuning_variable);  // only the output counts, and that may not exist yet
    const std::vector<SheetRow> rows = sheet_.rows(shared);
    const Method method = method_.method(shared);
    check_flags(shared, method);
    const fs::path file = output_file(output_, "the tuning", {sheet_.file()});
    const Tuning stored = fs::exists(file) && !fs::is_empty(file) ? Tuning(output_) : Tuning();
    Device& device = shared.device();
    if (device.emulated()) {
      throw Error("tune needs a GPU to time on, but " +
                  (shared.emulate ? "this run is emulated" : shared.why_no_gpu()));
    }

    std::vector<Job> jobs;
    for (const SheetRow& row : rows) {
      at_place(row.place, [&] { jobs.push_back(job_for(row, shared, stored)); });
    }
    Json records = Json::array();
    for (const Job& job : jobs) {
      const SheetRow& row = *job.row;
      Json record = {{"group", row.group},   {"name", row.name},  {"product", row.summary()},
                     {"status", job.status}, {"config", nullptr}, {"time_us", nullptr},
                     {"speedup", nullptr}};
      if (!job.candidates.empty()) {
        at_place(row.place, [&] { record.update(measure(job, device, method, file)); });
      }
      fmt::print(stderr, "[{}/{}] {}: {}\n", records.size() + 1, jobs.size(), row.summary(),
                 progress_of(record));
      records.push_back(record);
    }
    if (shared.json) {
      print_json({{"file", file.string()}, {"products", records}, {"wrong", wrong_}});
    } else {
      fmt::print("tuned {} of {} rows on {}\n", tuned_, rows.size(), device.name());
      if (fs::exists(file)) fmt::print("to use them, set {}={}\n", tuning_variable, file.string());
    }
    return wrong_.empty() ? Exit::good : Exit::finding;
  }

 private:
  void check_flags(const SharedFlags& shared, const Method& method) const {
    if (!method.reference) fail("tune stores only what it has verified: drop --verify none");
    if (!shared.kernel_dir.empty() || !shared.tree().pipeline_file.empty())
      fail("a tuning file is for the built-in kernels: give no --kernel-dir or --source");
    if (top_ < 1 || top_ > most_candidates) fail("--top must be from 1 to {}", most_candidates);
    if (output_.empty()) fail("-o needs the name of a file");
  }

  Job job_for(const SheetRow& row, const SharedFlags& shared, const Tuning& stored) {
    const auto pass_over = [&](const char* why) { return Job{.row = &row, .status = why}; };
    const Chip& chip = shared.device().chip();
    const Limits& limits = row.workload.limits;
    if (limits.batch_invariant) return pass_over("skipped: batch_invariant uses no tuning");
    if (row.multiply_adds() == 0) return pass_over("skipped: it has nothing to multiply");
    const std::vector<Workload> gemms = row.gemms(chip, "");
    if (gemms.size() != 1 || (row.operation && row.fields.at("op") == "list")) {
      return pass_over("skipped: it is not one GEMM; tune a recording from GEMMLOOM_RECORD");
    }

    const Problem& problem = gemms.front().problem;
    Job job{.row = &row, .key = key_of(problem, limits.max_sms)};
    if (!planned_.insert(job.key).second) return pass_over("skipped: an earlier row is the same");
    const Candidate present = rank_configs(problem, chip, "", limits, stored).front();
    if (present.standing == Standing::tuned && !again_) return pass_over("in the file already");

    std::vector<Candidate> ranked =
        rank_configs(problem, chip, shared.for_row(row.fields).request(), limits, stored);
    mix_instructions(ranked);
    std::erase_if(ranked, [&](const Candidate& same) { return same.config == present.config; });
    ranked.insert(ranked.begin(), present);
    for (const Candidate& candidate : ranked) {
      const std::string config = to_string(candidate.config);
      if (row.operation && !keeps_its_gemm(row, problem, chip, config)) {
        if (job.candidates.empty()) return pass_over("skipped: a configuration changes its route");
        continue;
      }
      job.candidates.push_back({.label = config, .request = config, .limits = limits});
      if (std::ssize(job.candidates) == top_) break;
    }
    return job;
  }

  /// Short turns find the finalists, and full ones decide. The winner is stored at once, so that
  /// an interrupted run keeps it.
  Json measure(const Job& job, Device& device, const Method& method, const fs::path& file) {
    const std::vector<Outcome> heats =
        hold(device, *job.row, job.candidates, {method.reference, 5, 4.0});
    for (const Outcome& outcome : heats) {
      if (!outcome.wrong()) continue;
      wrong_.push_back(
          fmt::format("{}: {}: {}", job.row->place, outcome.label(), trouble_in(outcome)));
      fmt::print(stderr, "WRONG {}\n", wrong_.back());
    }
    if (!heats.front().microseconds) return {{"status", "not tuned: a result was wrong"}};

    const std::vector<Outcome> final =
        hold(device, *job.row, finalists(heats), {std::nullopt, method.rounds, method.turn_ms});
    const Outcome& present = final.front();
    const Outcome& fastest = *std::ranges::min_element(final, {}, &Outcome::microseconds);
    const double gain = speedup(fastest, present).value_or(1);
    const bool wins = change_of(fastest, present) == Change::improved;
    const Outcome& winner = wins ? fastest : present;

    const TuningEntry entry{device.chip().name, job.key, winner.contender.request, device.name(),
                            winner.microseconds.value_or(0)};
    update_file(file, max_tuning_bytes,
                [&](std::string_view text) { return with_entry(text, output_, entry); });
    ++tuned_;
    return {{"status", wins ? "changed" : "kept"},
            {"config", entry.config},
            {"time_us", entry.time_us},
            {"speedup", wins ? gain : 1}};
  }

  static std::string progress_of(const Json& record) {
    if (record["config"].is_null()) return record["status"];
    return fmt::format("{:.2f} us, {:.3f}x, {}: {}", record["time_us"].get<double>(),
                       record["speedup"].get<double>(), record["status"].get<std::string>(),
                       record["config"].get<std::string>());
  }

  SheetFlags sheet_;
  std::string output_ = "tuning.json";
  int64_t top_ = 8;
  bool again_ = false;
  MethodFlags method_;

  std::set<ProductKey> planned_;
  int tuned_ = 0;
  std::vector<std::string> wrong_;
};

}  // namespace

std::unique_ptr<Command> make_tune() { return std::make_unique<Tune>(); }

}  // namespace gemmloom::tools
