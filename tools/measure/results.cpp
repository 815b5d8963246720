#include "measure/results.hpp"

#include "support/csv.hpp"

namespace gemmloom::tools {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::vector<std::string> field_columns(const std::vector<Result>& results) {
  std::vector<std::string> columns;
  for (const Field& field : known_fields()) {
    const auto has_it = [&](const Result& result) {
      return result.row.fields.contains(field.column);
    };
    if (field.column == "config") continue;  // the outcome has all of it
    if (field.is(Field::in_every_result) || std::ranges::any_of(results, has_it))
      columns.push_back(field.column);
  }
  return columns;
}

void add_product(Json& record, const SheetRow& row, const std::vector<std::string>& columns) {
  for (const std::string& column : columns) {
    const auto given = row.fields.find(column);
    record[column] = given == row.fields.end() ? Json() : Json(given->second);
  }
  if (row.operation) return;
  const Problem& problem = row.workload.problem;
  record.update({{"op", "matmul"},
                 {"m", problem.m},
                 {"n", problem.n},
                 {"k", problem.k},
                 {"batch", problem.batch},
                 {"dtype", word(row.fields, "dtype", name_of(problem.input))},
                 {"out_dtype", word(row.fields, "out_dtype", name_of(problem.output))},
                 {"precision", name_of(problem.precision)},
                 {"alpha", row.workload.alpha},
                 {"beta", row.workload.beta},
                 {"bias", problem.has_bias},
                 {"activation", name_of(problem.activation)},
                 {"residual", problem.has_residual},
                 {"batch_invariant", row.workload.limits.batch_invariant},
                 {"max_sms", row.workload.limits.max_sms}});
}

void add_outcome(Json& record, const std::string& prefix, const Outcome& outcome, double work) {
  const auto& verdict = outcome.verdict;
  const auto& time = outcome.microseconds;
  const bool is_ours = !outcome.contender.label.empty() && outcome.contender.blas_choices == 0;
  const std::string trouble = trouble_in(outcome);
  record[prefix + "config"] = outcome.config ? Json(to_string(*outcome.config)) : Json();
  record[prefix + "workspace_bytes"] = is_ours ? Json(outcome.workspace_bytes) : Json();
  record[prefix + "verified"] = verdict ? Json(verdict->passed()) : Json();
  record[prefix + "sample"] = verdict && verdict->sample > 0 ? Json(verdict->sample) : Json();
  record[prefix + "relative_error"] =
      verdict && verdict->passed() ? Json(verdict->relative_error) : Json();
  record[prefix + "time_us"] = or_null(time);
  record[prefix + "noise"] = time ? Json(outcome.noise) : Json();
  record[prefix + "tflops"] = time ? Json(tflops(work, *time)) : Json();
  record[prefix + "failure"] = trouble.empty() ? Json() : Json(trouble);
}

std::string cell_of(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? csv_cell(value.get<std::string>()) : value.dump();
}

}  // namespace

Json records_of(const std::vector<Result>& results, const Device& device) {
  const std::vector<std::string> columns = field_columns(results);
  Json records = Json::array();
  for (const Result& result : results) {
    const SheetRow& row = result.row;
    const std::vector<Outcome>& outcomes = result.outcomes;
    Json record = {
        {"format_version", results_format_version}, {"group", row.group}, {"name", row.name}};
    add_product(record, row, columns);
    record["device"] = device.name();
    record["emulated"] = device.emulated();
    add_outcome(record, "", outcomes.front(), row.multiply_adds());

    const auto add_peer = [&](const Json& label, const Outcome& peer) {
      record["peer"] = label;
      add_outcome(record, "peer_", peer, row.multiply_adds());
      record["speedup"] = or_null(speedup(outcomes.front(), peer));
      records.push_back(record);
    };
    for (const Outcome& peer : std::span(outcomes).subspan(1)) add_peer(peer.label(), peer);
    if (outcomes.size() == 1) add_peer(nullptr, {});
  }
  return records;
}

std::string to_csv(const Json& records) {
  std::string csv;
  for (const Json& record : records) {
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& [name, value] : record.items()) {
      names.push_back(name);
      cells.push_back(cell_of(value));
    }
    if (csv.empty()) csv = fmt::format("{}\n", fmt::join(names, ","));
    csv += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return csv;
}

std::string trouble_in(const Outcome& outcome) {
  return outcome.verdict ? outcome.verdict->failure : outcome.absence;
}

}  // namespace gemmloom::tools
