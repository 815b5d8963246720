// Reads a product from its fields.

#include "problem/sheet.hpp"
#include "support/text.hpp"

namespace gemmloom {
namespace {

int64_t extent(const Fields& fields, std::string_view name) {
  if (!fields.contains(name)) fail("{} is missing", name);
  if (const std::string& text = fields.find(name)->second; is_range(text))
    fail("{} is the range {}: give one number. Only precompile takes ranges, of m", name, text);
  return count(fields, name, 0);
}

/// Verification squares results, and kernels scale in f32: both need room.
double factor(const Fields& fields, std::string_view name, std::string_view otherwise) {
  const double value = parse_number(word(fields, name, otherwise), name);
  if (value != 0 && (std::abs(value) < 1e-20 || std::abs(value) > 1e20))
    fail("{} must be 0, or from 1e-20 to 1e20 in size, not {}", name, value);
  return value;
}

int64_t offset(const Fields& fields, std::string_view name) {
  constexpr int64_t largest = 4096;
  const int64_t value = count(fields, name, 0);
  if (value > largest) fail("{} must be at most {}", name, largest);
  return value;
}

Limits parse_limits(const Fields& fields) {
  const int64_t most = std::numeric_limits<int>::max();
  return {is_on(fields, "batch_invariant"),
          static_cast<int>(std::min(count(fields, "max_sms", 0), most))};
}

std::string parse_layout(const Fields& fields) {
  std::string layout = word(fields, "layout", "rc");
  if (layout.size() < 2 || layout.size() > 3 || layout.find_first_not_of("rc") != std::string::npos)
    fail("layout must be r or c (row- or column-major) for A, B and optionally D, not '{}'",
         layout);
  layout.resize(3, 'r');
  return layout;
}

/// NAME:SHAPE[:TYPE[:STRIDES]]
Epilogue::Tensor parse_tensor(const std::string& text, const View& d) {
  std::vector<std::string> parts = split_list(text, ':');
  if (parts.size() < 2 || parts.size() > 4)
    fail(
        "tensors must be a list of NAME:SHAPE or NAME:SHAPE:TYPE, such as gain:1xN,mask:MxN:bf16, "
        "not '{}'",
        text);
  if (parts.size() == 2) parts.emplace_back("f32");
  const std::string shape = lower_case(parts[1]);
  require_one_of(shape, {"1x1", "mx1", "1xn", "mxn"}, "a tensor's shape");

  Fields strides;
  if (parts.size() == 4) {
    const std::vector<std::string> given = split_list(parts[3], '/');
    if (given.size() != 3) fail("a tensor's strides must be ROW/COLUMN/BATCH, not '{}'", parts[3]);
    strides = {{"tensor_row_stride", given[0]},
               {"tensor_column_stride", given[1]},
               {"tensor_batch_stride", given[2]}};
  }
  const View view{.dtype = parse_dtype(type_name(parts[2])),
                  .rows = shape.front() == 'm' ? d.rows : 1,
                  .columns = shape.back() == 'n' ? d.columns : 1,
                  .batch = d.batch};
  return {parts[0], with_strides(view, strides, "tensor", 'r', {}, shape.front() == '1')};
}

Epilogue parse_epilogue(const Fields& fields, const View& d) {
  Epilogue epilogue;
  if (fields.contains("expression")) epilogue.expression = fields.at("expression");
  for (const std::string_view column : {"tensors", "epilogue_outputs"}) {
    if (!fields.contains(column)) continue;
    for (const std::string& text : split_list(fields.find(column)->second)) {
      const auto [name, view] = parse_tensor(text, d);
      column == "tensors" ? epilogue.tensors.push_back({name, view})
                          : epilogue.outputs.push_back({name, writable(view)});
    }
  }
  return epilogue;
}

/// As fields_of writes it.
std::vector<ScatterAxis> parse_scatter(const std::string& text, int64_t m) {
  const std::vector<std::string> parts = split_list(text, '/');
  std::vector<ScatterAxis> axes;
  double rows = 1, reach = 0;
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2) {
    axes.push_back(
        {parse_count(parts[i], "scattered_rows"), parse_count(parts[i + 1], "scattered_rows")});
    rows *= static_cast<double>(axes.back().count);
    reach += static_cast<double>(axes.back().count - 1) * static_cast<double>(axes.back().step);
  }
  if (parts.size() % 2 != 0 || axes.size() > 1 + Fold::max_axes || rows != static_cast<double>(m) ||
      m == 0 || reach > max_extent)
    fail("scattered_rows must be as a recording has it");
  return axes;
}

/// As fields_of writes it.
Fold parse_fold(const std::string& text) {
  std::vector<int64_t> n;
  for (const std::string& part : split_list(text, '/')) {
    const bool negative = part.starts_with('-');
    n.push_back((negative ? -1 : 1) *
                std::min(parse_count(part.substr(negative ? 1 : 0), "fold"), Fold::max_span));
  }
  if (n.size() % 8 != 4) fail("fold must be as a recording has it");
  Fold fold{{}, n[1], n[2], n[3], n[0] != 0};
  for (std::size_t i = 4; i < n.size(); i += 8) {
    fold.axes.push_back({n[i], n[i + 1], n[i + 2], n[i + 3], n[i + 4], n[i + 5], n[i + 6]});
    if (std::min({n[i], n[i + 1], n[i + 7], n[3]}) < 1) fail("fold has a size under 1");
  }
  return fold;
}

}  // namespace

void Workload::place(const Offsets& starts) {
  const auto aligned = [](int64_t offset, DType dtype) {
    return offset % (16 / element_bytes(dtype)) == 0;
  };
  const DType addend = problem.addend_type();
  offsets = starts;
  if (c_is_d) offsets.c = offsets.d;
  if (residual_is_d) offsets.residual = offsets.d;
  problem.a.aligned = aligned(offsets.a, problem.input);
  problem.b.aligned = aligned(offsets.b, problem.b_input);
  problem.d.aligned = aligned(offsets.d, problem.output);
  if (problem.reads_c) problem.c.aligned = aligned(offsets.c, addend);
  if (problem.has_bias) problem.bias.aligned = aligned(offsets.bias, problem.bias_type());
  if (problem.has_residual) problem.residual.aligned = aligned(offsets.residual, addend);
}

Workload parse_product(const Fields& fields) {
  const int64_t m = extent(fields, "m");
  const int64_t n = extent(fields, "n");
  const int64_t k = extent(fields, "k");
  const Grouping grouping = grouping_in(fields);
  const int64_t batch = batch_in(fields);
  const int64_t gathered_from = count(fields, "gather", 0);
  const Formats formats = parse_formats(fields);
  const std::string layout = parse_layout(fields);
  const std::string broadcast = word(fields, "broadcast", "none");
  require_one_of(broadcast, {"none", "a", "b"}, "broadcast");
  const Gate gate = parse_gate(word(fields, "gate", "none"));
  if (gate != Gate::none && n % 2 != 0)
    fail("n is {}: it counts B's gate and up columns, so it must be even", n);
  const int64_t d_columns = gate == Gate::none ? n : n / 2;

  const auto matrix = [&](std::string_view name, DType dtype, int64_t rows, int64_t columns,
                          char order, std::string_view leading_name) {
    const bool single = grouping == Grouping::rows
                            ? name != "b" && name != "bias"
                            : grouping == Grouping::depth && (name == "a" || name == "b");
    const bool shared = name == broadcast || (name == "bias" && grouping == Grouping::none);
    return with_strides(
        {.dtype = dtype, .rows = rows, .columns = columns, .batch = single ? 1 : batch}, fields,
        name, order, leading_name, shared);
  };
  const bool picks_depth = gathered_from > 0 && grouping == Grouping::depth;
  const View a = matrix("a", formats.a.codes, gathered_from > 0 && !picks_depth ? gathered_from : m,
                        picks_depth ? gathered_from : k, layout[0], "lda");
  View b = matrix("b", formats.b.codes, k, n, layout[1], "ldb");
  const View d = matrix("d", formats.d.codes, m, d_columns, layout[2], "ldd");
  const DType addend = Problem{.output = d.dtype}.addend_type();
  Options options{.alpha = factor(fields, "alpha", "1"),
                  .beta = factor(fields, "beta", "0"),
                  .c = matrix("c", addend, m, d_columns, layout[2], "ldd"),
                  .activation = parse_activation(word(fields, "activation", "none")),
                  .precision = parse_precision(word(fields, "precision", "exact")),
                  .gate = gate,
                  .epilogue = parse_epilogue(fields, d),
                  .b_preshuffled = is_on(fields, "preshuffled")};
  if (is_on(fields, "bias")) {
    const DType dtype = parse_dtype(word(fields, "bias_dtype", name_of(addend)));
    options.bias = matrix("bias", dtype, 1, n, 'r', {});
  }
  if (is_on(fields, "residual")) {
    options.residual = matrix("residual", addend, m, d_columns, layout[2], "ldd");
  }
  const auto indices = [](int64_t count) {
    return ConstView{.dtype = DType::int32, .rows = 1, .columns = count, .column_stride = 1};
  };
  if (grouping != Grouping::none) options.groups = {grouping, indices(batch)};
  if (gathered_from > 0) options.a_rows = indices(picks_depth ? k : m);
  parse_scales(fields, a, b, d, options);
  if (options.b_preshuffled) {
    if (b.batch_stride == 0) b.batch = 1;  // its strides are ignored
    if (offset(fields, "b_offset") != 0) fail("a preshuffled B can have no b_offset");
  }

  Workload workload{describe(a, b, d, options), options.alpha, options.beta};
  workload.limits = parse_limits(fields);
  workload.problem.listed = is_on(fields, "listed");
  if (fields.contains("fold")) {
    workload.problem = describe(parse_fold(fields.at("fold")), a, b, d, options);
  }
  if (fields.contains("scattered_rows"))
    workload.problem.scatter = parse_scatter(fields.at("scattered_rows"), m);
  for (const auto& [name, grid] : {std::pair("a_scale_offset", &workload.problem.a_scales),
                                   {"b_scale_offset", &workload.problem.b_scales}})
    grid->values.aligned = grid->values.aligned && offset(fields, name) == 0;
  workload.place({offset(fields, "a_offset"), offset(fields, "b_offset"),
                  offset(fields, "c_offset"), offset(fields, "d_offset"),
                  offset(fields, "bias_offset"), offset(fields, "residual_offset")});
  return workload;
}

}  // namespace gemmloom
