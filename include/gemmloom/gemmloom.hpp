// The public C++ interface: D = activation(alpha A B + beta C + bias) + residual.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define GEMMLOOM_API __attribute__((visibility("default")))

namespace gemmloom {

/// Those from `fp8_e4m3` to `fp4_e2m1` are codes, for quantised matrices. An `int4` code is
/// unsigned. `e8m0` is for scales alone, `int32` and `int64` for indices, and `boolean`, of one
/// byte, for an epilogue's masks.
enum class DType {
  bf16,
  f16,
  f32,
  f64,
  fp8_e4m3,
  fp8_e5m2,
  fp8_e4m3_fnuz,
  fp8_e5m2_fnuz,
  int8,
  int4,
  fp4_e2m1,
  e8m0,
  int32,
  int64,
  boolean
};

/// `tf32` keeps 10 bits of each f32 input's mantissa, and is far faster. `fast_sums` lets NVIDIA's
/// tensor cores sum FP8 products over all of K, in about 14 bits. Other inputs ignore each.
enum class Precision { exact, tf32, fast_sums };

/// `gelu` is the exact form, and `gelu_tanh` its usual approximation. f64 has only `relu`.
enum class Activation { none, relu, gelu, gelu_tanh, silu };

/// Every failure of the library. The message names the cause.
class GEMMLOOM_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The call was at fault, and not the machine. Nothing was written.
class GEMMLOOM_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// A matrix, or a batch of them, in memory that the caller owns. Strides count elements.
/// An input whose `batch` is 1, or whose `batch_stride` is 0, serves every matrix of the batch.
/// 4-bit codes lie two to a byte, the first one low: their stride along K is 1, and the others
/// even.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::bf16;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t batch = 1;
  std::int64_t batch_stride = 0;

  operator BasicView<const void>() const {  // NOLINT(google-explicit-constructor): adds const
    return {data, dtype, rows, columns, row_stride, column_stride, batch, batch_stride};
  }
};
using View = BasicView<void>;
using ConstView = BasicView<const void>;

/// What turns a matrix's codes into values: (code - zero point) x scale. Rows and columns are the
/// matrix's own, so a linear layer's K x N weight has its groups down the rows.
struct Scales {
  /// One for each block, with any strides: f32, bf16, f16, e8m0 or fp8_e4m3. A view with no rows is
  /// none.
  ConstView values{};
  /// What one scale covers. 0 is the whole side.
  std::int64_t block_rows = 0, block_columns = 0;
  /// How far into its first block the matrix starts, if it is a shard of a larger one.
  std::int64_t row_offset = 0, column_offset = 0;
  /// For integer codes: int8, shaped as `values`. With none, int4's is 8 and int8's is 0.
  ConstView zero_points{};
  /// One contiguous row of K int32s, which gives each K index its block. They are clamped to the
  /// blocks that there are.
  ConstView group_index{};
  /// A further f32 factor, as NVFP4 has: one for the matrix, or one for each line along K.
  ConstView outer{};
};

/// How a block's scale follows from its largest magnitude x, for codes whose largest value is c.
enum class ScaleRule {
  ratio,     // x / c, rounded to the scale's type
  round_up,  // x / c, raised to a power of two
  ocp,       // 2 to the power floor(log2 x) - floor(log2 c), which may clip the largest elements
  given,     // the scales are read, and not written
};

/// The scales of a matrix that is being quantised. Codes round to nearest even, and saturate.
struct OutputScales {
  View values{};
  std::int64_t block_rows = 0, block_columns = 0;
  ScaleRule rule = ScaleRule::ratio;
  /// Only for `quantize` to NVFP4: one f32 for each matrix.
  View outer{};
};

/// A quantised format that has a name.
struct Format {
  std::string_view name;
  DType codes;
  DType scale_type = DType::f32;
  /// How many codes along K share a scale. With 0, the block and the scales' type may be any.
  std::int64_t block = 0;
  ScaleRule rule = ScaleRule::ratio;
  bool has_outer_scale = false;
};

/// "fp8_e4m3", "fp8_e5m2", either with "_fnuz", "int8", "int4", "mxfp8", "mxfp4" or "nvfp4".
GEMMLOOM_API const Format& format_named(std::string_view name);

/// Where the gate's and the up projection's columns lie in B, which then has twice D's columns.
/// D is activation(gate) x up + residual. The bias and B's scales cover all of B.
enum class Gate { none, halves, interleaved };

constexpr std::size_t max_epilogue_tensors = 8;

/// An expression, in C's syntax, that takes the activation's place. It sees the float `acc` (with a
/// gate, `gate` and `up`), D's `row` and `column`, and each tensor's element as a float, by the
/// tensor's name.
struct Epilogue {
  struct Tensor {
    std::string name;
    /// bf16, f16, f32 or boolean. Each side is D's, or 1.
    ConstView view;
  };
  struct Output {
    std::string name;
    /// bf16, f16 or f32, with D's shape.
    View view;
  };
  std::string expression{};
  std::vector<Tensor> tensors{};
  /// Further results of `matmul`. The expression first sets each, as in "kept = acc; relu(acc)".
  std::vector<Output> outputs{};
};

/// How a product falls into groups whose sizes only the device knows.
enum class Grouping {
  none,
  rows,    // A and D are single matrices. Group g has a run of their rows, and B's matrix g
  masked,  // a batch, in which only the first rows of each matrix of D are computed
  depth,   // A and B are single matrices. Group g has a run of K, and D's matrix g
};

struct Groups {
  Grouping kind = Grouping::none;
  /// One contiguous row with an int32 for each group: where its run ends or, if `masked`, how many
  /// rows it has. A value out of range is clamped. Rows of D in no group are not written.
  /// A run of FP8 codes along K ends with the block of 128 in which its end lies.
  ConstView sizes{};
};

/// A double that knows whether it was set. Until then it reads as `Unset`.
template <int Unset>
class Coefficient {
 public:
  constexpr Coefficient() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Coefficient(double value) : value_(value), set_(true) {}
  constexpr operator double() const { return value_; }  // NOLINT(google-explicit-constructor)
  [[nodiscard]] constexpr double value_or(double otherwise) const {
    return set_ ? value_ : otherwise;
  }

 private:
  double value_ = Unset;
  bool set_ = false;
};

struct Options {
  double alpha = 1;
  /// By default 1 if there is a C, and otherwise 0.
  Coefficient<0> beta{};
  /// Read only when beta is not 0. It has D's type and shape, and may be D itself. A stride of 0
  /// repeats a row or a column.
  ConstView c{};
  /// One row of N, in D's type or f32. A view with no rows is none.
  ConstView bias{};
  Activation activation = Activation::none;
  /// As `c`, but added after the activation. A view with no rows is none.
  ConstView residual{};
  Precision precision = Precision::exact;
  /// Any subset of a configuration, such as "tile=128x256x64,split_k=2". The rest is chosen.
  std::string config{};
  /// A row of D has the same bits whatever M and the other rows are. Slower where M is small.
  bool batch_invariant = false;
  /// The most SMs that the product may occupy, or 0 for all.
  int max_sms = 0;
  /// A CUstream, cudaStream_t or hipStream_t; null is the default stream.
  void* stream = nullptr;
  /// Run on the CPU emulator, on host memory, even where there is a GPU.
  bool emulate = false;
  /// The emulator refuses a product of more multiply-adds than this.
  std::int64_t emulator_limit = std::int64_t{1} << 31;
  /// For codes. Against floats, a code's value is first rounded to their type, unless its scale is
  /// the same all along K and it has no zero point.
  Scales a_scales{}, b_scales{};
  /// For a D of FP8 codes, which has bf16 addends.
  OutputScales d_scales{};
  Gate gate = Gate::none;
  Epilogue epilogue{};
  /// B's data is what `preshuffle` wrote, and its strides are ignored.
  bool b_preshuffled = false;
  Groups groups{};
  /// One contiguous row of M int32s: row i of D comes from row `a_rows[i]` of A, which may then
  /// have any number. They are clamped to A's rows. A view with no rows is none. With groups of
  /// depth it has K, which pick A's columns.
  ConstView a_rows{};
  /// Names a format to which A is first quantised, in blocks of one row that are as deep as B's.
  /// With FP8, so is a B of floats, in blocks of 128x128. A `Plan` takes none.
  std::string input_format{};
};

/// Queues the product on the current GPU; with no GPU, computes it on the emulator.
GEMMLOOM_API void matmul(const ConstView& a, const ConstView& b, const View& d,
                         const Options& options = {});

/// Independent products, of any sizes and types. Those that suit one kernel share its launch.
struct ListedProduct {
  ConstView a, b;
  View d;
};
GEMMLOOM_API void matmul_list(const std::vector<ListedProduct>& products,
                              const Options& options = {});

/// One layer of weights: a K x N matrix for each expert.
struct Experts {
  ConstView weights{};
  Scales scales{};
  /// One row of N for each expert. A view with no rows is none.
  ConstView bias{};
  bool preshuffled = false;
};

struct Routing {
  /// Tokens x choices, of int32 or int64. A choice that names no expert, such as -1, adds nothing.
  ConstView ids{};
  /// Of the same shape: f32, bf16 or f16.
  ConstView weights{};
  /// If set, the tokens and their hidden values are quantised to this type: FP8 in blocks of 1x128,
  /// or in whole rows if `down` has 4 bits; or int8 in whole rows.
  std::optional<DType> input_format{};
  /// One contiguous row of int32 that gives the expert of each id. A view with no rows is none.
  ConstView expert_map{};
};

/// For each row of `x`, the weighted sum over its experts of down(activation(gate) x up). The gate,
/// the activation and the epilogue's expression in `options` apply to `gate_up`. `x` may be codes,
/// with `a_scales`, and `y` may be `x`.
GEMMLOOM_API void moe(const ConstView& x, const Experts& gate_up, const Experts& down,
                      const Routing& routing, const View& y, const Options& options = {});

/// An array of up to 12 dimensions, in memory that the caller owns. Strides count elements.
template <class Void>
struct BasicTensor {
  Void* data = nullptr;
  DType dtype = DType::bf16;
  std::vector<std::int64_t> shape{}, strides{};

  operator BasicTensor<const void>() const {  // NOLINT(google-explicit-constructor): adds const
    return {data, dtype, shape, strides};
  }
};
using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

/// d = alpha einsum(spec, a, b) + beta c, for a `spec` such as "bqd,bkd->bqk". `c` is read only
/// when beta is not 0, and may be `d`.
GEMMLOOM_API void einsum(std::string_view spec, const ConstTensor& a, const ConstTensor& b,
                         const Tensor& d, const Options& options = {}, const ConstTensor& c = {});

/// Each list has a value for each spatial dimension, or one for all. Padding is on both ends.
struct Convolution {
  std::vector<std::int64_t> stride{1}, padding{0}, dilation{1};
  std::int64_t groups = 1;
  /// In the place of `padding`, as much as keeps the input's sizes. The end gets any odd one.
  bool same_padding = false;
};

// Shapes are (batch, channels, 1 to 3 spatial sizes) and, for weights, (filters, channels of one
// group, spatial sizes), whatever the order in memory.

/// y = activation(alpha (x * weight) + bias) + residual. A residual with no dimensions is none.
GEMMLOOM_API void conv(const ConstTensor& x, const ConstTensor& weight, const Tensor& y,
                       const Convolution& convolution, const Options& options = {},
                       const ConstTensor& residual = {});
GEMMLOOM_API void conv_input_grad(const ConstTensor& dy, const ConstTensor& weight,
                                  const Tensor& dx, const Convolution& convolution,
                                  const Options& options = {});
GEMMLOOM_API void conv_weight_grad(const ConstTensor& dy, const ConstTensor& x, const Tensor& dw,
                                   const Convolution& convolution, const Options& options = {});

// These queue their work as `matmul` does. Of `options` they use `stream` and `emulate`.

/// Writes the codes of `x` and, unless they are given, their scales. Any strides will do, so a
/// column-major `codes` transposes a row-major `x`.
GEMMLOOM_API void quantize(const ConstView& x, const View& codes, const OutputScales& scales,
                           const Options& options = {});
/// Writes the values of `codes`, as bf16, f16 or f32. Groups and 4-bit codes run along its rows.
GEMMLOOM_API void dequantize(const ConstView& codes, const Scales& scales, const View& values,
                             const Options& options = {});

/// The size of B in the order that this chip reads fastest against an A of `a_dtype`, with the
/// scales and the gate of `options`; or 0 if it is best left as it is.
GEMMLOOM_API std::size_t preshuffled_bytes(DType a_dtype, const ConstView& b,
                                           const Options& options = {});
/// Writes B in that order to `to`, which is 16-byte aligned. The order may change with the chip and
/// the release, so do not save it.
GEMMLOOM_API void preshuffle(DType a_dtype, const ConstView& b, void* to,
                             const Options& options = {});

/// Compiles, on all cores, every kernel that a recording needs on the current GPU, and those that
/// it would need with any M up to `most_rows`. They go to the disk cache.
GEMMLOOM_API void precompile(const std::string& recording, std::int64_t most_rows = 0);

/// Waits for the current GPU, and frees the scratch memory that no graph holds.
GEMMLOOM_API void release_memory();

/// What may change between two runs of a plan. Each pointer must be as aligned as the one that the
/// plan was made with, up to 16 bytes. `beta` must be 0 if the plan was made with 0.
struct Operands {
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  void* d = nullptr;
  /// By default the plan's. With no `c`, beta is by default 0.
  Coefficient<1> alpha{};
  Coefficient<0> beta{};
  /// Needed if the plan was made with them, and otherwise refused.
  const void* bias = nullptr;
  const void* residual = nullptr;
  struct ScalePointers {
    const void* values = nullptr;
    const void* zero_points = nullptr;
    const void* group_index = nullptr;
    const void* outer = nullptr;
  };
  ScalePointers a_scales{}, b_scales{};
  void* d_scales = nullptr;
  /// The epilogue's, in its order, and then its outputs.
  std::array<const void*, max_epilogue_tensors> tensors{};
  const void* group_sizes = nullptr;
  const void* a_rows = nullptr;
};

/// A product whose kernels are chosen and compiled. Cheap to copy; safe to share between threads.
class GEMMLOOM_API Plan {
 public:
  /// The views' pointers only give their alignment, and may be null for "16-byte aligned".
  Plan(const ConstView& a, const ConstView& b, const View& d, const Options& options = {});

  /// The scratch memory that `run` needs: any alignment and contents will do, but not shared with
  /// a run that may overlap this one.
  [[nodiscard]] std::size_t workspace_bytes() const;
  /// The whole configuration, as `Options::config` takes it.
  [[nodiscard]] std::string config() const;
  /// Whether the operands must be in host memory.
  [[nodiscard]] bool emulated() const;

  void run(const Operands& operands, void* stream = nullptr, void* workspace = nullptr) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace gemmloom
