#include "plan/record.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "select/product_key.hpp"
#include "support/csv.hpp"
#include "support/files.hpp"

namespace gemmloom {
namespace {

/// Every row has the same columns. What a product does not have is left empty.
class Row {
 public:
  template <class Value>
  void add(std::string_view column, const Value& value, bool present = true) {
    const char* comma = header.empty() ? "" : ",";
    header += fmt::format("{}{}", comma, column);
    cells += present ? fmt::format("{}{}", comma, value) : comma;
  }

  void add_strides(std::string_view matrix, const Layout& layout, bool present = true) {
    add(fmt::format("{}_row_stride", matrix), layout.row_stride, present);
    add(fmt::format("{}_column_stride", matrix), layout.column_stride, present);
    add(fmt::format("{}_batch_stride", matrix), layout.batch_stride, present);
  }

  /// Kernels depend only on whether a matrix is aligned.
  void add_matrix(const std::string& name, const Layout& layout) {
    add_strides(name, layout);
    add(name + "_offset", layout.aligned ? 0 : 1);
  }

  void add_scales(const std::string& side, const ScaleGrid& grid) {
    add(side + "_block", block_text(grid), grid.present());
    add(side + "_scale_dtype", name_of(grid.dtype), grid.present());
    add_strides(side + "_scale", grid.values, grid.present());
    if (side == "d") return;
    add(side + "_block_offset", fmt::format("{}x{}", grid.row_offset, grid.k_offset),
        grid.present());
    add(side + "_groups", grid.columns, grid.has_group_index);
    add(side + "_zero_points", 1, grid.has_zero_points);
    add_strides(side + "_zero_point", grid.zero_points, grid.has_zero_points);
  }

  std::string header, cells;
};

std::string tensors_text(const Problem& problem) {
  std::vector<std::string> texts;
  texts.reserve(problem.tensors.size());
  for (const auto& [name, dtype, layout] : problem.tensors) {
    texts.push_back(fmt::format("{}:{}x{}:{}:{}/{}/{}", name, layout.row_stride == 0 ? '1' : 'M',
                                layout.column_stride == 0 ? '1' : 'N', name_of(dtype),
                                layout.row_stride, layout.column_stride, layout.batch_stride));
  }
  return fmt::format("{}", fmt::join(texts, ","));
}

Row row_of(const Problem& problem, std::string_view config, const Limits& limits) {
  Row row;
  row.add("m", problem.m);
  row.add("n", problem.n);
  row.add("k", problem.k);
  row.add("batch", problem.batch);
  row.add("dtype", name_of(problem.input));
  row.add("out_dtype", name_of(problem.output));
  row.add("precision", name_of(problem.precision));
  row.add("beta", problem.reads_c ? 1 : 0);  // kernels depend only on whether it is 0
  row.add("bias", problem.has_bias ? 1 : 0);
  row.add("activation", name_of(problem.activation));
  row.add("residual", problem.has_residual ? 1 : 0);
  row.add_matrix("a", problem.a);
  row.add_matrix("b", problem.b);
  row.add_matrix("c", problem.c);
  row.add_matrix("d", problem.d);
  row.add_matrix("bias", problem.bias);
  row.add_matrix("residual", problem.residual);
  row.add("config", fmt::format("\"{}\"", config));
  row.add("batch_invariant", limits.batch_invariant ? 1 : 0);
  row.add("max_sms", limits.max_sms);
  row.add("b_dtype", name_of(problem.b_input), problem.b_input != problem.input);
  row.add("preshuffled", 1, problem.b_preshuffled);
  row.add_scales("a", problem.a_scales);
  row.add_scales("b", problem.b_scales);
  row.add_scales("d", problem.d_scales);
  row.add("scale_rule", name_of(problem.d_scale_rule), problem.d_scales.present());
  row.add("gate", name_of(problem.gate), problem.gate != Gate::none);
  row.add("tensors", csv_cell(tensors_text(problem)));
  row.add("expression", csv_cell(problem.expression));
  row.add("grouping", name_of(problem.grouping), problem.grouping != Grouping::none);
  row.add("gather", problem.gathered_from, problem.gathered_from > 0);
  return row;
}

}  // namespace

void record(const Problem& problem, std::string_view config, const Limits& limits) {
  const char* file = std::getenv("GEMMLOOM_RECORD");
  if (file == nullptr || *file == '\0') return;
  if (problem.fold.present() || problem.listed) return;  // a sheet's row cannot describe these
  const Row columns = row_of(problem, config, limits);
  const std::string& header = columns.header;
  const std::string row = columns.cells + '\n';
  const auto addition = [&](std::string_view sheet) -> std::string {
    if (sheet.empty()) return fmt::format("{}\n{}", header, row);
    if (sheet.substr(0, sheet.find_first_of("\r\n")) != header) {
      throw Error(fmt::format("{} holds something other than a recording: name a new file", file));
    }
    if (sheet.find('\n' + row) != std::string_view::npos) return {};
    if (sheet.size() + row.size() < max_sheet_bytes) return sheet.back() == '\n' ? row : '\n' + row;
    static std::atomic_flag warned;
    if (!warned.test_and_set()) {
      fmt::print(stderr, "gemmloom: {} is full at {} bytes: no more products are recorded\n", file,
                 max_sheet_bytes);
    }
    return {};
  };
  try {
    extend_file(file, max_sheet_bytes, addition);
  } catch (const Error& error) {
    throw Error(fmt::format("GEMMLOOM_RECORD: {}", error.what()));
  }
}

}  // namespace gemmloom
