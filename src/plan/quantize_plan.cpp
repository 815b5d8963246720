#include "plan/quantize_plan.hpp"

namespace gemmloom {
namespace {

using detail::Coord;

/// What each lane of a measuring kernel reads, one after another.
constexpr int loads_per_lane = 32;
/// The narrowest wave.
constexpr int widest_team = 32;

/// The power of two that is enough lanes for `elements`.
int lanes_for(int elements, int per_lane) {
  return static_cast<int>(std::bit_ceil(static_cast<u32>(ceil_div(elements, per_lane))));
}

/// No larger than the matrix.
Coord block_of(const detail::BlockScales& scales, const Matrix& x) {
  return {static_cast<int>(std::min<int64_t>(scales.block_rows, x.rows)),
          static_cast<int>(std::min<int64_t>(scales.block_columns, x.columns))};
}

/// Whether each run of `length` along a side starts at a multiple of `step`.
bool starts_at_multiples(int length, int64_t extent, int step) {
  return length >= extent || length % step == 0;
}

detail::BlockScales transpose(detail::BlockScales scales) {
  std::swap(scales.values.row_stride, scales.values.column_stride);
  std::swap(scales.block_rows, scales.block_columns);
  return scales;
}

detail::Chunking cut(int64_t extent, int block, int chunk) {
  chunk = std::min(chunk, block);
  return {static_cast<int>(extent), block, chunk, ceil_div(static_cast<int>(extent), block),
          ceil_div(block, chunk)};
}

int64_t within_limit(int64_t pieces) {
  if (pieces <= max_extent) return pieces;
  refuse("quantizing this would take {} pieces of work, and one call can have {}: do it in parts",
         pieces, max_extent);
}

}  // namespace

detail::BlockScales block_scales(const ScaleGrid& grid, int64_t batch, bool transposed) {
  const auto side = [](int64_t block) { return static_cast<u32>(block == 0 ? max_extent : block); };
  const detail::BlockScales scales{view_of(grid.matrix(batch), nullptr), side(grid.block_rows),
                                   side(grid.block_k)};
  return transposed ? transpose(scales) : scales;
}

bool codes_run_down(const Matrix& codes, DType dtype) {
  const bool row_of_bytes = codes.rows == 1 && codes.columns > 1 && codes.layout.column_stride != 1;
  return codes.column_major() || (is_4_bit(dtype) && row_of_bytes);
}

QuantizePlan::QuantizePlan(const Matrix& x, DType input, const Matrix& codes, DType code,
                           const ScaleGrid& scales, ScaleRule rule) {
  const bool down = codes_run_down(codes, code);
  const Matrix from = down ? x.transposed() : x;
  kernel_ = {.input = kernel_type(input),
             .code = kernel_type(code),
             .rule = kernel_rule(scales, rule),
             .scale_type = kernel_type(scales.dtype),
             .transposes = from.column_major()};
  params_.scales = block_scales(scales, x.batch, down);
  params_.team_span = kernel_.piece();
  if (scales.outer_rows > 0) {
    if (code != DType::fp4_e2m1 || scales.dtype != DType::fp8_e4m3 || rule != ScaleRule::ratio ||
        scales.outer_rows > 1 || block_of(params_.scales, from).row != 1 ||
        block_of(params_.scales, from).column !=
            std::min<int64_t>(detail::nested_block, from.columns))
      refuse(
          "an outer scale is found only as NVFP4 has it: one for each matrix of fp4_e2m1, "
          "with an fp8_e4m3 scale for each 16 codes, by the rule 'ratio'");
    kernel_ = {detail::QuantizeStep::quantize_nested, kernel_.input, kernel_.code, kernel_.rule,
               kernel_.scale_type};
    measure(from.by_lines(), {{}, max_extent, max_extent});
    params_.team_span = {1, detail::nested_block};
    params_.outer = view_of(scales.outer_matrix(x.batch), nullptr);
  } else if (scales.dtype == DType::fp8_e4m3 && finds_scales(kernel_.rule)) {
    refuse("scales of FP8 are found only under an outer scale");
  } else if (finds_scales(kernel_.rule) && !hold_blocks(from)) {
    measure(from.by_lines(), kernel_.transposes ? transpose(params_.scales) : params_.scales);
    kernel_.rule = detail::ScaleRule::given;
  }
  if (kernel_.rule == detail::ScaleRule::given) {
    const Coord block = block_of(params_.scales, from);
    kernel_.scale_by_row = !starts_at_multiples(block.row, from.rows, kernel_.piece().row);
    kernel_.scale_by_column =
        !starts_at_multiples(block.column, from.columns, kernel_.piece().column);
  }
  lay_tiles(from, in_units(down ? codes.transposed() : codes, code));
}

std::vector<detail::QuantizeSpec> QuantizePlan::kernels() const {
  std::vector<detail::QuantizeSpec> all;
  all.reserve(measurings_.size() + 1);
  for (const Measuring& step : measurings_) all.push_back(step.kernel);
  all.push_back(kernel_);
  return all;
}

bool QuantizePlan::hold_blocks(const Matrix& x) {
  const Coord piece = kernel_.piece();
  Coord span = block_of(params_.scales, x);
  detail::QuantizeSpec held = kernel_;
  held.scale_by_row = span.row == 1 && piece.row > 1;
  if (held.scale_by_row) span.row = piece.row;
  const bool idle_lanes = (span.row < x.rows && span.row < piece.row / 2) ||
                          (span.column < x.columns && span.column < piece.column / 2);
  // Two teams must not write one byte.
  if (idle_lanes || !starts_at_multiples(span.column, x.columns, elements_per_unit(held.code)))
    return false;
  held.team_rows = lanes_for(span.row, piece.row);
  held.team_columns = lanes_for(span.column, piece.column);
  if (int64_t{held.lanes().row} * held.lanes().column > held.most_threads()) return false;
  kernel_ = held;
  params_.team_span = span;
  return true;
}

void QuantizePlan::measure(Matrix x, detail::BlockScales scales) {
  Type input = kernel_.input;
  for (Coord block = block_of(scales, x);;) {
    const int per_vector = detail::vector_bytes / x.element_bytes;
    const bool vectors = x.has_aligned_lines() && x.layout.column_stride == 1 &&
                         starts_at_multiples(block.column, x.columns, per_vector);
    const int per_lane = vectors ? per_vector : 1;
    const int team = lanes_for(std::min(block.column, widest_team * per_lane), per_lane);
    const detail::Chunking across = cut(x.columns, block.column, team * per_lane * loads_per_lane);
    const detail::Chunking down =
        cut(x.rows, block.row, loads_per_lane / ceil_div(across.chunk, team * per_lane));
    const int64_t per_block = int64_t{down.chunks} * across.chunks;
    const int64_t columns = within_limit(across.blocks * per_block);
    const Matrix magnitudes{down.blocks, columns, x.batch, sizeof(float),
                            Layout{columns, 1, down.blocks * columns, true}};
    const int64_t chunks = magnitudes.span() / magnitudes.element_bytes;

    Measuring& step = measurings_.emplace_back(
        Measuring{{.step = detail::QuantizeStep::measure, .input = input},
                  {view_of(x, nullptr), view_of(magnitudes, nullptr), down, across,
                   static_cast<int>(x.batch), static_cast<u32>(team), vectors},
                  std::min(ceil_div<int64_t>(chunks * team, detail::helper_threads), max_extent),
                  workspace_bytes_});
    if (per_block == 1 && kernel_.step == detail::QuantizeStep::quantize) {
      step.kernel.code = kernel_.code;
      step.kernel.rule = kernel_.rule;
      step.kernel.scale_type = kernel_.scale_type;
      step.params.to = scales.values;
      return;
    }
    workspace_bytes_ += round_up<int64_t>(magnitudes.span(), detail::vector_bytes);
    if (per_block == 1) return;
    x = magnitudes;
    input = Type::f32;
    block = {1, static_cast<int>(per_block)};
  }
}

void QuantizePlan::lay_tiles(const Matrix& x, const Matrix& codes) {
  const Coord span = params_.team_span;
  const bool by_lanes = kernel_.step == detail::QuantizeStep::quantize_nested;
  const auto tiles = [&](int64_t extent, int64_t per_team, int64_t teams_per_tile) {
    return ceil_div<int64_t>(ceil_div(extent, per_team), by_lanes ? 1 : teams_per_tile);
  };
  const int64_t down = tiles(x.rows, span.row, kernel_.lanes().row / kernel_.team_rows);
  const int64_t across =
      tiles(x.columns, span.column, kernel_.lanes().column / kernel_.team_columns);
  params_.x = view_of(x, nullptr);
  params_.codes = view_of(codes, nullptr);
  params_.size = {static_cast<int>(x.rows), static_cast<int>(x.columns)};
  params_.tiles_down = static_cast<u32>(down);
  params_.tiles_across = static_cast<u32>(across);
  params_.tiles = static_cast<u32>(within_limit(down * across * x.batch));
  workgroups_ = ceil_div<int64_t>(params_.tiles, by_lanes ? detail::helper_threads : 1);
  const int per_vector = detail::vector_bytes / x.element_bytes;
  params_.x_vectors =
      x.has_aligned_lines() &&
      (kernel_.transposes ? starts_at_multiples(span.row, x.rows, per_vector)
                          : starts_at_multiples(span.column, x.columns, per_vector));
  params_.code_vectors = codes.has_aligned_lines() &&
                         starts_at_multiples(span.column, x.columns, kernel_.piece().column);
}

}  // namespace gemmloom
