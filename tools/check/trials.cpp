#include "check/check.hpp"

#include "select/coding.hpp"

namespace gemmloom::check {
namespace {

using detail::Reduction;

/// Enough for stream-K to cut tiles both evenly and unevenly.
constexpr int most_streamed_k_tiles = 6;

Layout dense_like(const Matrix& like, int64_t rows, int64_t columns) {
  return like.column_major() ? Layout{1, rows} : Layout{columns, 1};
}

/// The same blocks, on a matrix of another size.
ScaleGrid resized(ScaleGrid grid, int64_t rows, int64_t k) {
  if (!grid.present()) return grid;
  const auto blocks = [](int64_t extent, int64_t block) {
    return block == 0 ? 1 : detail::ceil_div(extent, block);
  };
  const bool by_fours = reads_scales_by_fours(grid);
  const bool column_major = grid.values.row_stride < grid.values.column_stride;
  grid.rows = blocks(grid.row_offset + rows, grid.block_rows);
  // Scales that vary along K still do where K is short, or the plan would need other kernels.
  if (grid.varies_along_k() && !grid.has_group_index) {
    grid.columns = std::max<int64_t>(blocks(grid.k_offset + k, grid.block_k), 2);
  }
  grid.values = column_major ? Layout{1, grid.rows, 0, false} : Layout{grid.columns, 1, 0, false};
  if (by_fours) grid.values = {grid.columns, 1};
  if (grid.outer_rows > 1) grid.outer_rows = rows;
  if (grid.has_zero_points) grid.zero_points = grid.values;
  return grid;
}

/// One image, as a line along the last axis. Its first and last positions are padding.
Fold resized(const Fold& like, int64_t m, int64_t k) {
  const int64_t positions = like.transposed ? k : m;
  const int64_t channels = like.transposed ? m : k;
  Fold fold{.axes = like.axes, .channels = channels, .transposed = like.transposed};
  std::ranges::fill(fold.axes, Fold::Axis{});
  fold.axes.back() = {.outputs = positions,
                      .extent = std::max<int64_t>(positions - 2, 1),
                      .stride = channels,
                      .start = -1};
  return fold;
}

/// One dense product with the types, orders and epilogue of `like`.
Problem resized(const Problem& like, int64_t m, int64_t n, int64_t k) {
  Problem problem = like;
  problem.batch = 1;
  problem.m = m;
  problem.n = n;
  problem.k = k;
  const int64_t columns = problem.d_columns();
  problem.gathered_from = std::max<int64_t>(problem.gathered(), like.gathered_from > 0 ? 1 : 0);
  std::ranges::fill(problem.scatter, ScatterAxis{});
  if (!problem.scatter.empty()) problem.scatter.back() = {m, 2};
  problem.a = is_4_bit(like.input) ? Layout{k, 1} : dense_like(like.matrix_a(), m, k);
  if (like.fold.present()) {
    problem.fold = resized(like.fold, m, k);
    problem.a = like.fold.transposed ? Layout{1, m} : Layout{k, 1};
  }
  problem.b = is_4_bit(like.b_input) || like.b_preshuffled ? Layout{1, k}
                                                           : dense_like(like.matrix_b(), k, n);
  problem.d = dense_like(like.matrix_d(), m, columns);
  problem.c = problem.reads_c ? problem.d : Layout{};
  problem.residual = problem.has_residual ? problem.d : Layout{};
  problem.bias = problem.has_bias ? Layout{0, 1} : Layout{};
  problem.a_scales = resized(like.a_scales, m, k);
  problem.b_scales = resized(like.b_scales, n, k);
  problem.d_scales = resized(like.d_scales, m, columns);
  for (NamedTensor& tensor : problem.tensors) {
    if (tensor.written) tensor.layout = {columns, 1};
    tensor.layout.batch_stride = 0;
  }
  return problem;
}

/// Gives each of `count` groups its own matrices, where the grouping has them.
void repeat_for_groups(Problem& problem, int64_t count) {
  problem.batch = count;
  if (problem.grouping == Grouping::masked) problem.a.batch_stride = problem.m * problem.k;
  if (problem.grouping != Grouping::depth) problem.b.batch_stride = problem.k * problem.n;
  if (problem.grouping != Grouping::rows) problem.d.batch_stride = problem.m * problem.d_columns();
}

/// How many of a type's elements make a vector.
int64_t per_vector(DType dtype) {
  return detail::vector_bytes / element_bytes(dtype) * (is_4_bit(dtype) ? 2 : 1);
}

/// What to launch, in tiles of a whole cluster.
struct Shape {
  int tiles_m = 2, tiles_n = 2;
  int k_tiles = 0;
  int clusters = 1;
  int split_k = 1;
  int stream_k = 0;
  bool ragged = true;
  /// Whether, if there are groups, a thin one and an empty one come first.
  bool uneven = true;
};

Trial make_trial(const Problem& like, const detail::Spec& spec, Shape shape) {
  // With K = 0 a product has no scales, and so never this kernel.
  if (spec.stages_scales()) shape.k_tiles = std::max(shape.k_tiles, 1);
  // The last tile along each dimension is ragged, by as little as the kernel allows.
  const bool has_bytes = is_code(like.input) || is_code(like.b_input) || is_code(like.output);
  const int64_t granule = has_bytes ? 16 : 8;  // rows that are whole vectors in every type
  const auto extent = [&](int tiles, int64_t tile, bool is_n) {
    if (!shape.ragged) return tiles * tile;
    const int64_t halves = is_n && like.gate != Gate::none ? 2 : 1;
    return tiles * tile - halves * (!spec.d_vectors ? 1 : tile > halves * granule ? granule : 0);
  };
  int64_t m = extent(shape.tiles_m, int64_t{spec.tile_m} * spec.cluster_m, spec.swap);
  int64_t n = extent(shape.tiles_n, int64_t{spec.tile_n} * spec.cluster_n, !spec.swap);
  if (spec.swap) std::swap(m, n);
  const int64_t vector = std::max(per_vector(like.input), per_vector(like.b_input));
  if (like.fold.transposed) m = detail::ceil_div(m, vector) * vector;  // these are channels
  int64_t k = int64_t{shape.k_tiles} * spec.tile_k;
  const int64_t tail = spec.a_coding.by_fours || spec.b_coding.by_fours ? spec.scale_k : vector;
  if (shape.ragged && shape.k_tiles > 1 && spec.tile_k > tail && !spec.whole_k_tiles) k -= tail;

  // Such a cluster takes one tile, and groups add tiles.
  if (spec.cluster_k > 1 && like.grouping != Grouping::none) shape.clusters = 0;
  const Config config{.spec = spec,
                      .split_k = shape.split_k,
                      .stream_k = shape.stream_k,
                      .sms = shape.clusters * spec.cluster_size()};
  const int64_t tiles = int64_t{shape.tiles_m} * spec.cluster_m * shape.tiles_n * spec.cluster_n;
  Trial trial{.config = config, .total_k_tiles = tiles * shape.k_tiles};
  if (like.grouping != Grouping::none) {
    int64_t& extent_cut = like.grouping == Grouping::depth ? k : m;
    const auto size = static_cast<std::int32_t>(extent_cut);
    constexpr int thin = 3;
    if (!shape.uneven) {
      trial.group_sizes = {size};
    } else if (like.grouping == Grouping::masked) {
      trial.group_sizes = {std::min(thin, size), 0, size};
    } else {
      trial.group_sizes = {thin, thin, thin + size};
      extent_cut += granule;  // so that the last few are in no group
    }
    if (shape.uneven) trial.total_k_tiles += tiles * std::max(shape.k_tiles, 2);
  }
  trial.problem = resized(like, m, n, k);
  if (trial.group_sizes.size() > 1) repeat_for_groups(trial.problem, std::ssize(trial.group_sizes));
  for (int64_t row = 0; row < trial.problem.gathered(); ++row) {
    trial.a_rows.push_back(static_cast<std::int32_t>(row * 6 % trial.problem.gathered()));
  }
  return trial;
}

}  // namespace

Trial single_tile(const Problem& like, const Config& config, int k_tiles) {
  const int parts = config.spec.cluster_k;
  return make_trial(
      like, config.spec,
      {.tiles_m = 1, .tiles_n = 1, .k_tiles = k_tiles * parts, .split_k = parts, .uneven = false});
}

Trial whole_tile(const Problem& like, const Config& config, int k_tiles) {
  return make_trial(
      like, config.spec,
      {.tiles_m = 1, .tiles_n = 1, .k_tiles = k_tiles, .ragged = false, .uneven = false});
}

std::vector<Trial> trials_of(const Problem& like, const Config& config, int k_tiles) {
  const detail::Spec& spec = config.spec;
  const auto trial = [&](const Shape& shape) { return make_trial(like, spec, shape); };
  switch (spec.reduction) {
    case Reduction::cluster: {
      const auto one_tile = [&](int depth) {
        return trial({.tiles_m = 1, .tiles_n = 1, .k_tiles = depth, .split_k = spec.cluster_k});
      };
      if (k_tiles > 0) return {one_tile(k_tiles * spec.cluster_k)};
      // In the second, one part has a K tile and the others have none.
      return {one_tile(0), one_tile(1)};
    }
    case Reduction::workspace: {
      // Two tiles are whole, so this takes the pipeline through every count.
      const Trial split = trial({.k_tiles = k_tiles, .clusters = 2, .split_k = 3});
      if (k_tiles > most_streamed_k_tiles || like.has_ragged_rows()) return {split};
      return {split, trial({.k_tiles = k_tiles, .clusters = 3, .stream_k = 2})};
    }
    case Reduction::launch:
      return {trial({.tiles_n = 1, .k_tiles = 2 * k_tiles, .split_k = 2})};
    case Reduction::none:
      break;
  }
  return {trial({.k_tiles = k_tiles})};
}

}  // namespace gemmloom::check
