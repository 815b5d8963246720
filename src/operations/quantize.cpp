// Between values and codes.
#include "operations/operations.hpp"

#include "plan/sources.hpp"

#include "plan/quantize_plan.hpp"
#include "problem/sheet.hpp"
#include "problem/views.hpp"

namespace gemmloom {
namespace {

void check_types(DType values, std::string_view name, DType codes) {
  require_type(values, TypeInfo::narrow, name);
  require_type(codes, TypeInfo::code, "the matrix of codes");
}

/// Checks both, and says whether they have any elements.
bool check_views(const ConstView& from, std::string_view from_name, const View& to,
                 std::string_view to_name) {
  check_view(from, from_name, Use::addend);
  check_view(to, to_name, Use::result);
  if (from.rows != to.rows || from.columns != to.columns ||
      (from.batch != to.batch && from.batch != 1))
    refuse("{} is {}x{} with a batch of {}, so {} must be too, but is {}x{} with a batch of {}",
           from_name, from.rows, from.columns, from.batch, to_name, to.rows, to.columns, to.batch);
  return to.rows > 0 && to.columns > 0 && to.batch > 0;
}

/// What a conversion's kernels depend on, for a recording.
Fields row_with(const char* op, DType from, DType to, const ScaleGrid& grid) {
  Fields row = fields_of({.input = from, .output = to, .a_scales = grid}, {});
  const std::set<std::string> kept{"dtype",         "out_dtype", "a_block",      "a_scale_dtype",
                                   "a_zero_points", "a_groups",  "a_outer_scale"};
  std::erase_if(row, [&](const auto& field) { return !kept.contains(field.first); });
  row["op"] = op;
  return row;
}

ScaleGrid grid_in(const Fields& row) {
  if (!row.contains("a_block")) return {};
  const Sides block = parse_sides(word(row, "a_block", ""), "a_block", /*is_block=*/true);
  const ScaleGrid grid{.rows = 1,
                       .dtype = parse_dtype(word(row, "a_scale_dtype", "f32")),
                       .block_rows = block.rows,
                       .block_k = block.k,
                       .has_zero_points = is_on(row, "a_zero_points"),
                       .has_group_index = row.contains("a_groups"),
                       .outer_rows = row.contains("a_outer_scale") ? 1 : 0};
  require_type(grid.dtype, TypeInfo::scale, "a_scale_dtype");
  return grid;
}

constexpr const char* codes_name = "the matrix of codes";
static_assert(detail::square_side == fp8_block);

/// The kernel for squares, where it can do what QuantizePlan's more general ones would.
std::optional<detail::SquaresSpec> squares_for(const Matrix& x, DType input, const Matrix& codes,
                                               DType code, const ScaleGrid& grid, ScaleRule rule) {
  if (!is_fp8(code) || rule != ScaleRule::ratio || grid.dtype != DType::f32 ||
      grid.outer_rows > 0 || grid.block_rows != fp8_block || grid.block_k != fp8_block)
    return std::nullopt;
  const bool along = x.column_major() == codes.column_major();
  return detail::SquaresSpec{kernel_type(input),   kernel_type(code), along, !along, true,
                             x.has_whole_vectors()};
}

void add_squares(Program& program, const detail::SquaresSpec& spec, const ConstView& x,
                 const ConstView& picks, const BlockCodes& along, const BlockCodes& down) {
  const int64_t rows = picks.rows != 0 ? picks.columns : x.rows;
  const int64_t batch = (spec.along ? along : down).codes.batch;
  const int64_t across = ceil_div(x.columns, fp8_block), bands = ceil_div(rows, fp8_block);
  const int64_t squares = across * bands * batch;
  if (squares > max_extent) refuse("x has too many blocks for one call: quantize it in parts");
  const auto by_rows = [](const Matrix& matrix) {
    return !matrix.column_major() && matrix.has_aligned_lines();
  };
  program.add(squares_source(program.device().chip().target, spec), squares,
              [=](const Program::Places& place) {
                const auto placed = [&](const ConstView& view) {
                  return view_of(matrix_of(view, batch), place(view.data));
                };
                const auto way = [&](const BlockCodes& of) {
                  return detail::SquaresParams::Way{placed(of.codes), placed(of.scales),
                                                    by_rows(matrix_of(of.codes, batch))};
                };
                return detail::SquaresParams{placed(x),
                                             way(along),
                                             way(down),
                                             global(picks.data),
                                             static_cast<u32>(x.rows),
                                             {static_cast<int>(rows), static_cast<int>(x.columns)},
                                             detail::FastDivisor::of(static_cast<u32>(across)),
                                             detail::FastDivisor::of(static_cast<u32>(bands)),
                                             static_cast<u32>(squares)};
              });
}

}  // namespace

void add_quantize(Program& program, const ConstView& x, const View& codes,
                  const OutputScales& scales) {
  check_types(x.dtype, "x", codes.dtype);
  if (!check_views(x, "x", codes, codes_name)) return;
  const Matrix from = matrix_of(x, codes.batch);
  const Matrix to = matrix_of(codes, codes.batch);
  const bool down = codes_run_down(to, codes.dtype);
  check_pairs(codes, codes_name, down);
  const ScaleGrid grid = describe_scales(scales, codes, "x");

  std::vector<Argument> arguments{
      {from, x.data, "x"},
      {in_units(down ? to.transposed() : to, codes.dtype), codes.data, codes_name, true}};
  if (grid.present()) {
    arguments.push_back({grid.matrix(codes.batch), scales.values.data, "x's scale",
                         scales.rule != ScaleRule::given});
  }
  if (grid.outer_rows > 0)
    arguments.push_back(
        {grid.outer_matrix(codes.batch), scales.outer.data, "x's outer scale", true});
  if (grid.outer_rows > 0 && scales.outer.batch != codes.batch)
    refuse("each matrix of x needs an outer scale of its own");
  program.use(arguments);

  Device& device = program.device();
  if (const auto squares = squares_for(from, x.dtype, to, codes.dtype, grid, scales.rule)) {
    const BlockCodes by_lines = to.column_major()
                                    ? BlockCodes{transposed(codes), transposed(scales.values)}
                                    : BlockCodes{codes, scales.values};
    add_squares(program, *squares, from.column_major() ? transposed(x) : x, {}, by_lines, by_lines);
  } else {
    const QuantizePlan plan(from, x.dtype, to, codes.dtype, grid, scales.rule);
    void* scratch = program.reserve(plan.workspace_bytes());
    plan.for_each_step(
        [&](const detail::QuantizeSpec& spec, int64_t workgroups, const auto& params) {
          program.add(quantize_source(device.chip().target, spec), workgroups,
                      [=](const Program::Places& place) {
                        return params({place(x.data), place(codes.data), place(scales.values.data),
                                       place(scratch), scales.outer.data});
                      });
        });
  }
  if (device.dry()) return;
  record([&] {
    Fields row = row_with("quantize", x.dtype, codes.dtype, grid);
    row.insert({{"m", std::to_string(x.rows)},
                {"n", std::to_string(x.columns)},
                {"layout", {from.column_major() ? 'c' : 'r', 'c', down ? 'c' : 'r'}},
                {"a_offset", from.has_aligned_lines() ? "0" : "1"},
                {"scale_rule", std::string(name_of(scales.rule))}});
    return row;
  });
}

std::vector<KernelSource> quantize_sources(const Fields& row, Target target) {
  const int64_t rows = count(row, "m", 0), columns = count(row, "n", 0);
  if (std::min(rows, columns) == 0 || std::max(rows, columns) > max_extent) return {};
  const auto packed = [&](DType dtype, bool down) {
    const auto pitch = round_up<int64_t>(down ? rows : columns, 32);
    return Matrix{rows,
                  columns,
                  1,
                  element_bytes(dtype),
                  {down ? 1 : pitch, down ? pitch : 1, 0, !is_on(row, "a_offset")}};
  };
  const auto [input, unused, codes] = parse_formats(row);
  check_types(input.codes, "dtype", codes.codes);
  const std::string layout = word(row, "layout", "rcr");
  const Matrix from = packed(input.codes, layout.starts_with('c'));
  const Matrix to = packed(codes.codes, layout.ends_with('c'));
  const ScaleRule rule = parse_scale_rule(word(row, "scale_rule", "ratio"));
  if (const auto squares = squares_for(from, input.codes, to, codes.codes, grid_in(row), rule)) {
    detail::SquaresSpec other = *squares;  // a recording's rows may have had any pitch
    other.reads_vectors = !other.reads_vectors;
    return {squares_source(target, *squares), squares_source(target, other)};
  }
  const QuantizePlan plan(from, input.codes, to, codes.codes, grid_in(row), rule);
  std::vector<KernelSource> all;
  for (const detail::QuantizeSpec& spec : plan.kernels())
    all.push_back(quantize_source(target, spec));
  return all;
}

void add_quantize_ways(Program& program, const ConstView& x, const ConstView& picks,
                       const BlockCodes& along, const BlockCodes& down) {
  const DType code = along.codes.rows != 0 ? along.codes.dtype : down.codes.dtype;
  require_type(x.dtype, TypeInfo::narrow, "x");
  check_view(x, "x", Use::addend);
  if (along.codes.rows == 0 && down.codes.rows == 0) return;
  const Matrix from = matrix_of(x, x.batch);
  std::vector<Argument> arguments{{from, x.data, "x"}, {matrix_of(picks), picks.data, "the picks"}};
  for (const View& result : {along.codes, along.scales, down.codes, down.scales})
    arguments.push_back({matrix_of(result, result.batch), result.data, codes_name, true});
  program.use(arguments);
  add_squares(program,
              {kernel_type(x.dtype), kernel_type(code), along.codes.rows != 0, down.codes.rows != 0,
               false, !from.column_major() && from.has_whole_vectors()},
              x, picks, along, down);
  if (!program.device().dry()) record([&] { return row_with("quantize_ways", x.dtype, code, {}); });
}

std::vector<KernelSource> quantize_ways_sources(const Fields& row, Target target) {
  const auto [input, unused, codes] = parse_formats(row);
  require_type(input.codes, TypeInfo::narrow, "dtype");
  if (!is_fp8(codes.codes)) fail("out_dtype must be FP8");
  const Type from = kernel_type(input.codes), to = kernel_type(codes.codes);
  std::vector<KernelSource> all;
  for (const auto& [along, down] : {std::pair(true, false), {false, true}, {true, true}}) {
    for (const bool vectors : {false, true})
      all.push_back(squares_source(target, {from, to, along, down, false, vectors}));
  }
  return all;
}

void add_dequantize(Program& program, const ConstView& codes, const Scales& scales,
                    const View& values) {
  constexpr const char* values_name = "the result";
  check_types(values.dtype, values_name, codes.dtype);
  if (!check_views(codes, codes_name, values, values_name)) return;
  check_pairs(codes, codes_name, /*down=*/false);
  const int64_t batch = values.batch;
  const ScaleGrid grid = describe_scales(scales, codes, "the matrix", /*k_down=*/false, batch);
  const Matrix from = in_units(matrix_of(codes, batch), codes.dtype);
  const Matrix to = matrix_of(values, batch);

  const Operands::ScalePointers pointers = pointers_of(scales);
  std::vector<Argument> arguments{{from, codes.data, codes_name},
                                  {to, values.data, values_name, true}};
  add_scale_arguments(arguments, grid, pointers, "the matrix", codes.columns, batch);
  program.use(arguments);

  Device& device = program.device();
  const detail::Coding coding = full_coding(kernel_type(codes.dtype), grid);
  const KernelSource kernel =
      dequantize_source(device.chip().target, coding, kernel_type(values.dtype));
  const detail::Coord size{static_cast<int>(to.rows), static_cast<int>(to.columns)};
  const detail::DequantizeParams params{view_of(from, codes.data),
                                        view_of(to, values.data),
                                        scale_params(grid, pointers, {size.row, 1, 0}, batch),
                                        size,
                                        static_cast<int>(batch),
                                        to.column_major(),
                                        view_of(grid.outer_matrix(batch), pointers.outer)};
  const Matrix lines = to.by_lines();
  program.add(kernel,
              ceil_div<int64_t>(lines.columns, detail::dequantized_stretch) * lines.rows * batch,
              [params](const Program::Places&) { return params; });
  if (!device.dry())
    record([&] { return row_with("dequantize", codes.dtype, values.dtype, grid); });
}

std::vector<KernelSource> dequantize_sources(const Fields& row, Target target) {
  const auto [codes, unused, values] = parse_formats(row);
  check_types(values.codes, "out_dtype", codes.codes);
  return {dequantize_source(target, full_coding(kernel_type(codes.codes), grid_in(row)),
                            kernel_type(values.codes))};
}

}  // namespace gemmloom
