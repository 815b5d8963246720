// A product as a plain value: everything that decides which kernels run, and no pointers.
#pragma once

#include "problem/types.hpp"

namespace gemmloom {

/// The largest M, N, K or batch. Kernels count rows in 32 bits, with room to overshoot a tile.
constexpr int64_t max_extent = (int64_t{1} << 31) - (1 << 16);

/// From this K on, a sum of int8 products may not fit in 32 bits.
constexpr int64_t int32_depth = 1 << 17;

/// Where a matrix's elements lie. Strides count elements; a batch stride of 0 broadcasts.
struct Layout {
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t batch_stride = 0;
  bool aligned = true;  // the first element, to 16 bytes

  auto operator<=>(const Layout&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// One of a problem's matrices, or a batch of them. A byte of two 4-bit codes is one element here.
struct Matrix {
  int64_t rows = 0, columns = 0, batch = 1;
  int element_bytes = 0;
  Layout layout;

  [[nodiscard]] Matrix transposed() const;
  /// Whether neighbours in a column lie closer together than neighbours in a row.
  [[nodiscard]] bool column_major() const;
  /// The matrix, transposed if need be, so that its rows are its lines in memory.
  [[nodiscard]] Matrix by_lines() const { return column_major() ? transposed() : *this; }
  /// Whether each line is contiguous, and starts at a multiple of 16 bytes.
  [[nodiscard]] bool has_aligned_lines() const;
  /// Whether, besides, each line ends at one.
  [[nodiscard]] bool has_whole_vectors() const;
  /// The bytes from the first element to the end of the last.
  [[nodiscard]] int64_t span() const;
};

/// A matrix's scales, with its rows x K as rows and columns: B's are transposed.
struct ScaleGrid {
  int64_t rows = 0, columns = 0;  // of scales; no rows is none
  DType dtype = DType::f32;
  int64_t block_rows = 0, block_k = 0;  // 0 is the whole side
  int64_t row_offset = 0, k_offset = 0;
  bool has_zero_points = false, has_group_index = false;
  Layout values{}, zero_points{};
  int64_t outer_rows = 0;  // 1, or one for each of the matrix's rows
  Layout outer{};

  [[nodiscard]] bool present() const { return rows > 0; }
  [[nodiscard]] bool varies_along_k() const { return columns > 1; }
  [[nodiscard]] Matrix matrix(int64_t batch) const;
  /// Empty unless there are any.
  [[nodiscard]] Matrix zero_point_matrix(int64_t batch) const;
  [[nodiscard]] Matrix outer_matrix(int64_t batch) const;
  auto operator<=>(const ScaleGrid&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A tensor of a user's expression. A side that is broadcast has a stride of 0.
struct NamedTensor {
  std::string name;
  DType dtype = DType::f32;
  Layout layout;
  bool written = false;  // it is an output

  auto operator<=>(const NamedTensor&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// An A that is the patches of a batch of images, as in a convolution. A position (image, then an
/// output on each axis) and a feature (a tap on each axis, then a channel) name one element. They
/// are A's row and column or, if `transposed`, its column and row. Strides count elements.
struct Fold {
  static constexpr int max_axes = 3;
  /// The largest extent, and reach of outputs and taps, on one axis.
  static constexpr int64_t max_reach = 1 << 28;
  /// The most bytes that one matrix of A's batch may span.
  static constexpr int64_t max_span = int64_t{1} << 35;

  /// The element lies at start + output x step + tap x dilation. It is zero unless that is below
  /// `extent`, and not negative.
  struct Axis {
    int64_t outputs = 1, taps = 1, extent = 1, stride = 0;
    int64_t start = 0, step = 1, dilation = 1;

    auto operator<=>(const Axis&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  std::vector<Axis> axes{};  // the slowest first; with none, A is not folded
  int64_t images = 1, image_stride = 0;
  int64_t channels = 0;  // contiguous
  bool transposed = false;

  [[nodiscard]] bool present() const { return !axes.empty(); }
  [[nodiscard]] int64_t positions() const;
  [[nodiscard]] int64_t features() const;
  /// The elements from the first to the end of the last.
  [[nodiscard]] int64_t span() const;
  auto operator<=>(const Fold&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// One digit of D's rows, where those lie apart in a taller matrix: `count` of them, `step` rows
/// from each other.
struct ScatterAxis {
  int64_t count = 1, step = 1;

  auto operator<=>(const ScatterAxis&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// D (m x n) = activation(alpha A (m x k) B (k x n) + beta C + bias) + residual, `batch` times.
/// With a gate, n still counts B's columns, and D has half as many.
struct Problem {
  int64_t m = 0, n = 0, k = 0, batch = 1;
  DType input = DType::bf16;  // A's
  DType output = DType::bf16;
  Precision precision = Precision::exact;
  bool reads_c = false;
  Layout a, b, c, d;
  bool has_bias = false, has_residual = false;
  Activation activation = Activation::none;
  Layout bias{}, residual{};
  DType b_input = input;
  bool b_preshuffled = false;
  ScaleGrid a_scales{}, b_scales{}, d_scales{};
  ScaleRule d_scale_rule = ScaleRule::ratio;
  Gate gate = Gate::none;
  std::string expression{};
  std::vector<NamedTensor> tensors{};
  /// `batch` counts the groups, and a matrix that they all share has a batch stride of 0.
  Grouping grouping = Grouping::none;
  bool clears_other_rows = false;  // those of D that lie in no group
  int64_t gathered_from = 0;       // A's rows, or by depth its columns, that `a_rows` picks from
  Fold fold{};
  std::vector<ScatterAxis> scatter{};  // the fastest first, and at most 4
  bool f32_bias = false;               // where the other addends are narrower
  bool listed = false;                 // its kernel must serve other products of a list, too

  /// Whether each group has its own number of rows.
  [[nodiscard]] bool has_ragged_rows() const {
    return grouping == Grouping::rows || grouping == Grouping::masked;
  }
  /// Whether groups of depth end only where blocks of scales do.
  [[nodiscard]] bool has_groups_of_blocks() const {
    return grouping == Grouping::depth && (is_code(input) || is_code(b_input));
  }
  /// How many lines `a_rows` picks.
  [[nodiscard]] int64_t gathered() const {
    return gathered_from == 0 ? 0 : grouping == Grouping::depth ? k : m;
  }
  [[nodiscard]] bool has_outputs() const { return !tensors.empty() && tensors.back().written; }
  [[nodiscard]] double multiply_adds() const;
  [[nodiscard]] bool empty() const { return m == 0 || n == 0 || batch == 0; }
  [[nodiscard]] int64_t d_columns() const { return gate == Gate::none ? n : n / 2; }
  /// The type of C and the residual.
  [[nodiscard]] DType addend_type() const;
  [[nodiscard]] DType bias_type() const { return f32_bias ? DType::f32 : addend_type(); }
  [[nodiscard]] Matrix matrix_a() const;
  /// What A covers: the same, unless it is folded.
  [[nodiscard]] Matrix memory_of_a() const;
  [[nodiscard]] Matrix matrix_b() const;
  /// Empty unless it is read.
  [[nodiscard]] Matrix matrix_c() const;
  [[nodiscard]] Matrix matrix_d() const;
  /// What D covers: the same, unless it is scattered.
  [[nodiscard]] Matrix memory_of_d() const;
  /// Each is empty unless there is one. The bias is a single row.
  [[nodiscard]] Matrix matrix_bias() const;
  [[nodiscard]] Matrix matrix_residual() const;
  [[nodiscard]] Matrix matrix_of(const NamedTensor& tensor) const;
  [[nodiscard]] bool moves_by_vectors(const NamedTensor& tensor) const;
  auto operator<=>(const Problem&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A matrix of rows x K elements as units of memory: 4-bit codes lie in pairs along its rows.
Matrix in_units(Matrix matrix, DType dtype);
/// As in Options.
struct Limits {
  bool batch_invariant = false;
  int max_sms = 0;

  auto operator<=>(const Limits&) const = default;  // NOLINT(modernize-use-nullptr)
};

template <class Void>
BasicView<Void> transposed(BasicView<Void> view) {
  std::swap(view.rows, view.columns);
  std::swap(view.row_stride, view.column_stride);
  return view;
}
/// For memory that is known to be a result's, or the workspace's.
inline View writable(const ConstView& view) { return std::bit_cast<View>(view); }

inline double beta_of(const Options& options) {
  return options.beta.value_or(options.c.rows != 0 ? 1 : 0);
}

/// Checks sizes, types and strides, and throws an Error that names the first fault.
/// A null pointer counts as aligned, so a product can be described before it has memory.
Problem describe(const ConstView& a, const ConstView& b, const View& d, const Options& options);

/// Why kernels cannot read such an A where it lies, or null. Its first element, its channels and
/// all its strides must be whole 16-byte vectors.
const char* why_not_fold(const Fold& fold, const ConstView& a);
/// As `describe`, for an A of floats that is folded. Of `a`, only the pointer, the type and the
/// batch matter.
Problem describe(const Fold& fold, ConstView a, const ConstView& b, const View& d,
                 const Options& options);

inline Operands::ScalePointers pointers_of(const Scales& scales) {
  return {scales.values.data, scales.zero_points.data, scales.group_index.data, scales.outer.data};
}
/// The pointers and factors of a call.
Operands operands_of(const ConstView& a, const ConstView& b, const View& d, const Options& options);

/// A tensor of one call.
struct Argument {
  Matrix matrix;
  const void* first = nullptr;
  std::string name;
  bool written = false;
  bool may_be_result = false;  // if it has the very same elements
};
/// Appends what `grid` has, for the matrix called `of`, which is `k` deep.
void add_scale_arguments(std::vector<Argument>& all, const ScaleGrid& grid,
                         const Operands::ScalePointers& pointers, std::string_view of, int64_t k,
                         int64_t batch);
/// What messages call the matrices.
struct OperandNames {
  std::string_view a = "A", b = "B", c = "C", d = "D", bias = "the bias", residual = "the residual";
};

/// All that the product reads and writes: first A, and then B.
std::vector<Argument> arguments_of(const Problem& problem, const Operands& operands,
                                   const OperandNames& names = {});

/// Throws if a pointer is null or misaligned, or if one that is written overlaps another.
void check_arguments(const std::vector<Argument>& arguments);

/// Throws if a pointer is null or less aligned than `problem` says, or if D overlaps an input.
void check_operands(const Problem& problem, const Operands& operands,
                    const OperandNames& names = {});

}  // namespace gemmloom
