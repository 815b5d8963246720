// How the GEMM kernel reaches one operand: where it lies, or through a copy in the workspace.
#pragma once

#include "backend/device.hpp"
#include "gemmloom/kernel/block/lane_order.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/operand/tensor.hpp"
#include "plan/sources.hpp"
#include "select/partition.hpp"

namespace gemmloom {

inline detail::Global global(const void* pointer) {
  return {reinterpret_cast<std::uintptr_t>(pointer)};
}
inline detail::MatrixView view_of(const Matrix& matrix, const void* first) {
  const int size = matrix.element_bytes;
  return {global(first), matrix.layout.row_stride * size, matrix.layout.column_stride * size,
          matrix.layout.batch_stride * size};
}

/// `lines` has its lines as rows; the box is `box_lines` of them, one slab of `tile` wide.
inline TensorShape tensor_shape(const Matrix& lines, Type type, detail::TileLayout tile,
                                int box_lines) {
  const auto wide = [](int64_t value) { return static_cast<std::uint64_t>(value); };
  const int size = lines.element_bytes;
  // TMA checks even the strides that it never steps along.
  const int64_t line_stride =
      lines.rows > 1 ? lines.layout.row_stride * size : round_up<int64_t>(lines.columns * size, 16);
  const int64_t batch_stride = lines.batch > 1 ? lines.layout.batch_stride * size : line_stride;
  return {type,
          {wide(lines.columns), wide(lines.rows), wide(lines.batch)},
          {wide(line_stride), wide(batch_stride)},
          {static_cast<std::uint32_t>(tile.width() / size), static_cast<std::uint32_t>(box_lines)},
          tile.width()};
}

/// The halves of a gated operand that has `rows` in all.
inline detail::Halves halves_of(Gate gate, int64_t rows) {
  const int half = static_cast<int>(rows / 2);
  return gate == Gate::halves ? detail::Halves{half, 1, half} : detail::Halves{half, 2, 1};
}

/// The scales of `batch` matrices, each of `k` columns and with its rows in `halves`.
inline detail::ScaleParams scale_params(const ScaleGrid& grid,
                                        const Operands::ScalePointers& pointers,
                                        detail::Halves halves, int64_t batch) {
  const auto block = [](int64_t side) { return side == 0 ? ~0U : static_cast<u32>(side); };
  return {view_of(grid.matrix(batch), pointers.values),
          view_of(grid.zero_point_matrix(batch), pointers.zero_points),
          global(pointers.group_index),
          block(grid.block_rows),
          block(grid.block_k),
          static_cast<u32>(grid.row_offset),
          static_cast<u32>(grid.k_offset),
          static_cast<int>(grid.columns),
          halves};
}

class OperandPlan {
 public:
  /// `read_once` says that only one cluster reads each of its rows. A `spec` with no tile serves
  /// only to preshuffle.
  OperandPlan(const Problem& problem, const Spec& spec, Side side, bool read_once)
      : spec_(spec),
        side_(side),
        original_(kernel_operand(problem, spec.swap, side)),
        read_(original_),
        halves_{static_cast<int>(original_.rows), 1, 0},
        decoded_(copy_coding(problem, spec, side)),
        grid_(Factor(problem, spec.swap, side).scales),
        users_a_((side == Side::a) != spec.swap),
        by_k_(spec.major(side) == detail::Major::k),
        copied_(needs_copy(problem, spec, side)),
        shuffled_(side == Side::b && spec.preshuffled),
        by_tma_(spec.by_tma(side) && problem.k > 0 && spec.tile_k > 0),
        read_once_(read_once && original_.batch == problem.batch),
        k_(problem.k),
        batch_(problem.batch) {
    by_k_ = by_k_ || shuffled_;
    if (spec.gated(side)) halves_ = halves_of(problem.gate, halves_.rows);
    if (copied_ || is_preshuffled(problem, spec.swap, side)) {
      plan_copy(problem);
    } else if (spec.gated(side)) {
      to_up_ = halves_.to_up * read_.layout.row_stride * read_.element_bytes;
      read_.layout.row_stride *= halves_.step;
      read_.rows = halves_.rows;
    } else if (spec.buffer_loads && (by_k_ ? read_.rows : read_.columns) == 1) {
      // A buffer's end is found from the pitch, which the caller may have left anything for one
      // line.
      (by_k_ ? read_.layout.row_stride : read_.layout.column_stride) =
          by_k_ ? read_.columns : read_.rows;
    }
    if (by_tma_) {
      shape_ = tensor_shape(by_k_ ? read_ : read_.transposed(), spec.stored(side),
                            operand_tile(spec, side), box_lines(spec, side));
      // A matrix starts at each line, with the same stride.
      if (spec.grouping == detail::Grouping::depth) shape_.extents[2] = shape_.extents[1];
      const int step = spec.tile_rows(side) * (side == Side::a ? spec.cluster_m : spec.cluster_n);
      if (trims_edge(spec, side) && read_.rows % step != 0)
        edge_rows_ = std::max(static_cast<int>(read_.rows % box_lines(spec, side)), 1);
    }
  }

  /// Whether each call must make a copy.
  [[nodiscard]] bool copied() const { return copied_; }
  /// Of that copy, or of the one that the user has preshuffled.
  [[nodiscard]] int64_t copy_bytes() const { return copy_bytes_; }
  [[nodiscard]] KernelSource pack_source(const KernelTree& tree) const {
    // Only what matters, so that GEMM kernels share it.
    Spec few{.target = spec_.target,
             .input = spec_.stored(side_),
             .lane_order = side_ == Side::a && spec_.lane_order};
    if (shuffled_) {
      few.input = spec_.multiplied(side_);
      few.b_coding = {spec_.b_coding.coded, spec_.b_coding.type};
      few.preshuffled = true;
      few.instruction = spec_.instruction;
      few.mma_rows = spec_.mma_rows;
      few.mma_k = spec_.mma_k;
    }
    return gemmloom::pack_source(few, decoded_, tree);
  }

  [[nodiscard]] const void* original(const Operands& operands) const {
    return users_a_ ? operands.a : operands.b;
  }
  [[nodiscard]] detail::PackParams pack_params(const Operands& operands, void* copy) const {
    const Matrix lines = by_k_ ? original_ : original_.transposed();
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    const bool gated = spec_.gated(side_);
    return {view_of(lines, original(operands)),
            global(copy),
            gated ? halves_ : detail::Halves{narrow(lines.rows), 1, 0},
            narrow(decoded_.coded ? k_ : lines.columns),
            narrow(padded_.rows / (gated ? 2 : 1)),
            narrow(padded_.rows),
            narrow(padded_.columns),
            narrow(padded_.batch),
            scales(operands)};
  }

  /// Fills in its own parts of `params`. `first` is the copy, if there is one.
  void bind(detail::ExtendedParams& params, const Device& device, const void* first,
            const Operands& operands) const {
    detail::OperandParams& own = side_ == Side::a ? params.a : params.b;
    if (by_tma_) own.map = device.map_tensor(shape_, first);
    if (edge_rows_ > 0) {
      TensorShape edge = shape_;
      edge.box[1] = edge_rows_;
      own.edge_map = device.map_tensor(edge, first);
    }
    own.edge_rows = edge_rows_;
    own.view = view_of(read_, first);
    own.rows = static_cast<int>(read_.rows);
    own.k = static_cast<int>(read_.columns);
    own.read_once = read_once_;
    own.to_up = to_up_;
    if (by_tma_ && spec_.gated(side_)) {
      params.up_map = device.map_tensor(shape_, static_cast<const std::byte*>(first) + to_up_);
    }
    detail::ScaleParams& own_scales = side_ == Side::a ? params.a_scales : params.b_scales;
    if (grid_.present()) own_scales = scales(operands);
    if (spec_.coding(side_).by_fours) {
      if (own_scales.values.first.address % 4 != 0)
        refuse(
            "scales are not aligned, as they were when the plan was made: make a plan with this "
            "pointer");
      own_scales.block_k *= 4;
      own_scales.values.column_stride *= 4;
      own_scales.groups /= 4;
    }
    params.outer_scales[static_cast<int>(side_)] = view_of(
        grid_.outer_matrix(batch_), (users_a_ ? operands.a_scales : operands.b_scales).outer);
  }

 private:
  /// Lays out the copy, and reads that instead.
  void plan_copy(const Problem& problem) {
    const Type type = spec_.stored(side_);
    Matrix lines = by_k_ ? original_ : original_.transposed();
    lines.element_bytes = bytes_of(type);
    if (spec_.gated(side_)) lines.rows = halves_.rows;
    if (decoded_.coded) {
      lines.columns = k_;
      // Codes that serve the whole batch may have other scales in each matrix.
      lines.batch = std::max({lines.batch, grid_.present() ? grid_.matrix(batch_).batch : 0,
                              grid_.zero_point_matrix(batch_).batch});
    }
    const bool in_lane_order = side_ == Side::a && spec_.lane_order;
    if (in_lane_order) {
      lines.columns =
          round_up<int64_t>(lines.columns, detail::LaneOrder::stretch / elements_per_unit(type));
    }
    // Whole cache lines load fastest, where they add little.
    int64_t column_step =
        (lines.columns * lines.element_bytes > 1024 ? 128 : 16) / lines.element_bytes;
    int64_t row_step = 1;
    if (shuffled_) {
      const bool any_tile = is_preshuffled(problem, spec_.swap, side_);
      column_step = (any_tile ? most_preshuffled_tile : spec_.tile_k) / elements_per_unit(type);
      row_step = any_tile ? most_preshuffled_tile : spec_.tile_n;
    }
    const int64_t columns = round_up(lines.columns, column_step);
    const int64_t half_rows = round_up(lines.rows, row_step);
    const int64_t rows = half_rows * (spec_.gated(side_) ? 2 : 1);
    lines.layout = {columns, shuffled_ ? spec_.mma_rows : 1, lines.batch > 1 ? rows * columns : 0,
                    true};
    read_ = by_k_ ? lines : lines.transposed();
    padded_ = {rows, columns, lines.batch, lines.element_bytes, lines.layout};
    to_up_ = half_rows * columns * lines.element_bytes;
    copy_bytes_ = rows * columns * lines.batch * lines.element_bytes;
  }

  [[nodiscard]] detail::ScaleParams scales(const Operands& operands) const {
    return scale_params(grid_, users_a_ ? operands.a_scales : operands.b_scales, halves_, batch_);
  }

  Spec spec_;
  Side side_;
  Matrix original_;  // rows x K
  Matrix read_;      // what the kernel reads, as rows x K: the original or its copy, or a half
  Matrix padded_;    // the copy, with its lines as rows and its padding
  detail::Halves halves_;
  detail::Coding decoded_;  // by the copy
  ScaleGrid grid_;
  bool users_a_, by_k_, copied_, shuffled_, by_tma_, read_once_;
  int64_t k_, batch_, copy_bytes_ = 0, to_up_ = 0;
  int edge_rows_ = 0;
  TensorShape shape_;
};

}  // namespace gemmloom
