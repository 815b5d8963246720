// The public C interface: D = activation(alpha A B + beta C + bias) + residual.
// It is valid C99 and C++.
//
// Start each struct from zeros, and set `size` to its sizeof. A field left at zero has its default.
// Later versions only add fields at the end, so a program keeps working without being compiled
// again.
#ifndef GEMMLOOM_GEMMLOOM_H
#define GEMMLOOM_GEMMLOOM_H

#include <stddef.h>
#include <stdint.h>

#define GEMMLOOM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

typedef enum gemmloom_status {
  GEMMLOOM_OK = 0,
  /// The call was at fault, and not the machine. Nothing was written to D.
  GEMMLOOM_INVALID_ARGUMENT = 1,
  GEMMLOOM_FAILURE = 2
} gemmloom_status;

/// Those from FP8_E4M3 to FP4_E2M1 are codes, for quantised matrices. An INT4 code is unsigned.
/// E8M0 is for scales alone, and the last two for indices.
enum {
  GEMMLOOM_BF16 = 0,
  GEMMLOOM_F16 = 1,
  GEMMLOOM_F32 = 2,
  GEMMLOOM_F64 = 3,
  GEMMLOOM_FP8_E4M3 = 4,
  GEMMLOOM_FP8_E5M2 = 5,
  GEMMLOOM_FP8_E4M3_FNUZ = 6,
  GEMMLOOM_FP8_E5M2_FNUZ = 7,
  GEMMLOOM_INT8 = 8,
  GEMMLOOM_INT4 = 9,
  GEMMLOOM_FP4_E2M1 = 10,
  GEMMLOOM_E8M0 = 11,
  GEMMLOOM_INT32 = 12,
  GEMMLOOM_INT64 = 13,
  GEMMLOOM_BOOL = 14
};

/// TF32 keeps 10 bits of each f32 input's mantissa, and is far faster. FAST_SUMS lets NVIDIA's
/// tensor cores sum FP8 products over all of K, in about 14 bits. Other inputs ignore each.
enum {
  GEMMLOOM_PRECISION_EXACT = 0,
  GEMMLOOM_PRECISION_TF32 = 1,
  GEMMLOOM_PRECISION_FAST_SUMS = 2
};

/// GELU is the exact form, and GELU_TANH its usual approximation. f64 has only RELU.
enum {
  GEMMLOOM_ACTIVATION_NONE = 0,
  GEMMLOOM_ACTIVATION_RELU = 1,
  GEMMLOOM_ACTIVATION_GELU = 2,
  GEMMLOOM_ACTIVATION_GELU_TANH = 3,
  GEMMLOOM_ACTIVATION_SILU = 4
};

/// Where the gate's and the up projection's columns lie in B, which then has twice D's columns.
/// D is activation(gate) x up + residual. The bias and B's scales cover all of B.
enum { GEMMLOOM_GATE_NONE = 0, GEMMLOOM_GATE_HALVES = 1, GEMMLOOM_GATE_INTERLEAVED = 2 };

/// How a product falls into groups whose sizes only the device knows.
enum {
  GEMMLOOM_GROUPING_NONE = 0,
  /// A and D are single matrices. Group g has a run of their rows, and B's matrix g.
  GEMMLOOM_GROUPING_ROWS = 1,
  /// A batch, in which only the first rows of each matrix of D are computed.
  GEMMLOOM_GROUPING_MASKED = 2,
  /// A and B are single matrices. Group g has a run of K, and D's matrix g.
  GEMMLOOM_GROUPING_DEPTH = 3
};

/// How a block's scale follows from its largest magnitude x, for codes whose largest value is c.
enum {
  /// x / c, rounded to the scale's type.
  GEMMLOOM_SCALE_RULE_RATIO = 0,
  /// x / c, raised to a power of two.
  GEMMLOOM_SCALE_RULE_ROUND_UP = 1,
  /// 2 to the power floor(log2 x) - floor(log2 c), which may clip the largest elements.
  GEMMLOOM_SCALE_RULE_OCP = 2,
  /// The scales are read, and not written.
  GEMMLOOM_SCALE_RULE_GIVEN = 3
};

/// A matrix, or a batch of them, in memory that the caller owns. Strides count elements.
/// 4-bit codes lie two to a byte, the first one low: their stride along K is 1, and the others
/// even.
typedef struct gemmloom_view {
  size_t size;
  /// Written only if the view is a result.
  const void* data;
  /// One of the constants from GEMMLOOM_BF16 to GEMMLOOM_INT64.
  int64_t dtype;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  /// With both at 0, the view is one matrix. A `batch` of 0 with a stride is an empty batch.
  /// An input whose `batch` is 1, or whose `batch_stride` is 0, serves every matrix of the batch.
  int64_t batch;
  int64_t batch_stride;
} gemmloom_view;

/// What turns a matrix's codes into values: (code - zero point) x scale. Rows and columns are the
/// matrix's own, so a linear layer's K x N weight has its groups down the rows.
typedef struct gemmloom_scales {
  size_t size;
  /// One for each block, with any strides: f32, bf16, f16, e8m0 or fp8_e4m3. Null is none.
  const gemmloom_view* values;
  /// What one scale covers. 0 is the whole side.
  int64_t block_rows;
  int64_t block_columns;
  /// How far into its first block the matrix starts, if it is a shard of a larger one.
  int64_t row_offset;
  int64_t column_offset;
  /// For integer codes: int8, shaped as `values`. If null, int4's is 8 and int8's is 0.
  const gemmloom_view* zero_points;
  /// Null, or one contiguous row of K int32s, which gives each K index its block.
  const gemmloom_view* group_index;
  /// Null, or a further f32 factor, as NVFP4 has: one for the matrix, or one for each line along K.
  const gemmloom_view* outer;
} gemmloom_scales;

/// The scales of a matrix that is being quantised. Codes round to nearest even, and saturate.
typedef struct gemmloom_output_scales {
  size_t size;
  /// Null is none.
  const gemmloom_view* values;
  int64_t block_rows;
  int64_t block_columns;
  /// One of the GEMMLOOM_SCALE_RULE constants.
  int64_t rule;
  /// Null, except to quantise to NVFP4: one f32 for each matrix.
  const gemmloom_view* outer;
} gemmloom_output_scales;

/// A quantised format that has a name. This struct never grows.
typedef struct gemmloom_format {
  int64_t codes;
  int64_t scale_type;
  /// How many codes along K share a scale. With 0, the block and the scales' type may be any.
  int64_t block;
  int64_t rule;
  int64_t has_outer_scale;
} gemmloom_format;

/// "fp8_e4m3", "fp8_e5m2", either with "_fnuz", "int8", "int4", "mxfp8", "mxfp4" or "nvfp4".
GEMMLOOM_API gemmloom_status gemmloom_format_named(const char* name, gemmloom_format* format);

typedef struct gemmloom_options {
  size_t size;
  /// In host memory, and read during the call. Null means 1.
  const double* alpha;
  double beta;
  /// Null if beta is 0. It has D's type and shape, and may be D itself. A stride of 0
  /// repeats a row or a column.
  const gemmloom_view* c;
  /// Any subset of a configuration, such as "tile=128x256x64,split_k=2". The rest is chosen.
  const char* config;
  /// A CUstream, cudaStream_t or hipStream_t; null is the default stream.
  void* stream;
  /// One of the GEMMLOOM_PRECISION constants.
  int32_t precision;
  /// If not 0, a row of D has the same bits whatever M and the other rows are.
  int32_t batch_invariant;
  /// The most SMs that the product may occupy, or 0 for all.
  int32_t max_sms;
  /// If not 0, run on the CPU emulator, on host memory, even where there is a GPU.
  int32_t emulate;
  /// The emulator refuses a product of more multiply-adds than this; 0 means 2^31.
  int64_t emulator_limit;
  /// One row of N, in D's type. Null is none.
  const gemmloom_view* bias;
  /// One of the GEMMLOOM_ACTIVATION constants.
  int64_t activation;
  /// As `c`, but added after the activation. Null is none.
  const gemmloom_view* residual;
  /// For codes. Null is none.
  const gemmloom_scales* a_scales;
  const gemmloom_scales* b_scales;
  /// For a D of FP8 codes, which has bf16 addends. Null is none.
  const gemmloom_output_scales* d_scales;
  /// One of the GEMMLOOM_GATE constants.
  int32_t gate;
  /// If not 0, B's data is what `gemmloom_preshuffle` wrote, and its strides are ignored.
  int32_t b_preshuffled;
  /// Null, or an expression that takes the activation's place. It sees the float `acc` (with a
  /// gate, `gate` and `up`), and each tensor's element as a float, by the tensor's name.
  const char* expression;
  /// The length of the next two arrays: at most 8.
  int64_t tensor_count;
  const char* const* tensor_names;
  /// bf16, f16, f32 or bool. Each side is D's, or 1.
  const gemmloom_view* const* tensors;
  /// One of the GEMMLOOM_GROUPING constants.
  int64_t grouping;
  /// One contiguous row with an int32 for each group: where its run ends or, if MASKED, how many
  /// rows it has. A value out of range is clamped. Rows of D in no group are not written.
  const gemmloom_view* group_sizes;
  /// Null, or one contiguous row of M int32s: row i of D comes from row `a_rows[i]` of A, which may
  /// then have any number. They are clamped to A's rows.
  /// With groups of depth it has K, which pick A's columns.
  const gemmloom_view* a_rows;
  /// Null, or a format to which A is first quantised, in blocks of one row as deep as B's.
  /// With FP8, so is a B of floats, in blocks of 128x128.
  const char* input_format;
} gemmloom_options;

/// Why this thread's latest failed call failed, or "". Valid until its next one fails.
GEMMLOOM_API const char* gemmloom_last_error(void);

/// Queues the product on the current GPU; with no GPU, computes it on the emulator.
/// `options` may be null.
GEMMLOOM_API gemmloom_status gemmloom_matmul(const gemmloom_view* a, const gemmloom_view* b,
                                             const gemmloom_view* d,
                                             const gemmloom_options* options);

// These queue their work as `gemmloom_matmul` does, and `options` may be null.

/// `count` independent products, of any sizes and types: each array has a view for each. Those that
/// suit one kernel share its launch.
GEMMLOOM_API gemmloom_status gemmloom_matmul_list(int64_t count, const gemmloom_view* const* a,
                                                  const gemmloom_view* const* b,
                                                  const gemmloom_view* const* d,
                                                  const gemmloom_options* options);

/// One layer of weights.
typedef struct gemmloom_experts {
  size_t size;
  /// A K x N matrix for each expert.
  const gemmloom_view* weights;
  /// For codes. Null is none.
  const gemmloom_scales* scales;
  /// One row of N for each expert. Null is none.
  const gemmloom_view* bias;
  /// If not 0, the weights' data is what `gemmloom_preshuffle` wrote.
  int64_t preshuffled;
} gemmloom_experts;

typedef struct gemmloom_routing {
  size_t size;
  /// Tokens x choices, of int32 or int64. A choice that names no expert, such as -1, adds nothing.
  const gemmloom_view* ids;
  /// Of the same shape: f32, bf16 or f16.
  const gemmloom_view* weights;
  /// 0, or the type to which the tokens and their hidden values are quantised: FP8 in blocks of
  /// 1x128, or in whole rows if `down` has 4 bits; or int8 in whole rows.
  int64_t input_format;
  /// Null, or one contiguous row of int32 that gives the expert of each id.
  const gemmloom_view* expert_map;
} gemmloom_routing;

/// For each row of `x`, the weighted sum over its experts of down(activation(gate) x up). The gate,
/// the activation and the expression in `options` apply to `gate_up`.
GEMMLOOM_API gemmloom_status gemmloom_moe(const gemmloom_view* x, const gemmloom_experts* gate_up,
                                          const gemmloom_experts* down,
                                          const gemmloom_routing* routing, const gemmloom_view* y,
                                          const gemmloom_options* options);

/// An array in memory that the caller owns.
typedef struct gemmloom_tensor {
  size_t size;
  /// Written only if the tensor is a result.
  const void* data;
  int64_t dtype;
  /// The length of the next two arrays: at most 12.
  int64_t rank;
  const int64_t* shape;
  /// They count elements. Null means contiguous, with the last dimension fastest.
  const int64_t* strides;
} gemmloom_tensor;

/// d = alpha einsum(spec, a, b) + beta c, for a `spec` such as "bqd,bkd->bqk". `c` is null
/// if beta is 0, and may be `d`.
GEMMLOOM_API gemmloom_status gemmloom_einsum(const char* spec, const gemmloom_tensor* a,
                                             const gemmloom_tensor* b, const gemmloom_tensor* d,
                                             const gemmloom_options* options,
                                             const gemmloom_tensor* c);

/// Each array has a value for each spatial dimension. A stride, a dilation or a count of groups
/// that is 0 means 1. Padding is on both ends.
typedef struct gemmloom_convolution {
  size_t size;
  int64_t stride[3];
  int64_t padding[3];
  int64_t dilation[3];
  int64_t groups;
} gemmloom_convolution;

// Shapes are (batch, channels, 1 to 3 spatial sizes) and, for weights, (filters, channels of one
// group, spatial sizes), whatever the order in memory. `convolution` may be null.

/// y = activation(alpha (x * weight) + bias) + residual. A null residual is none.
GEMMLOOM_API gemmloom_status gemmloom_conv(const gemmloom_tensor* x, const gemmloom_tensor* weight,
                                           const gemmloom_tensor* y,
                                           const gemmloom_convolution* convolution,
                                           const gemmloom_options* options,
                                           const gemmloom_tensor* residual);
GEMMLOOM_API gemmloom_status gemmloom_conv_input_grad(const gemmloom_tensor* dy,
                                                      const gemmloom_tensor* weight,
                                                      const gemmloom_tensor* dx,
                                                      const gemmloom_convolution* convolution,
                                                      const gemmloom_options* options);
GEMMLOOM_API gemmloom_status gemmloom_conv_weight_grad(const gemmloom_tensor* dy,
                                                       const gemmloom_tensor* x,
                                                       const gemmloom_tensor* dw,
                                                       const gemmloom_convolution* convolution,
                                                       const gemmloom_options* options);

// These queue their work as `gemmloom_matmul` does. `scales` and `options` may be null, and of
// `options` they use `stream` and `emulate`.

/// Writes the codes of `x` and, unless they are given, their scales. Any strides will do, so a
/// column-major `codes` transposes a row-major `x`.
GEMMLOOM_API gemmloom_status gemmloom_quantize(const gemmloom_view* x, const gemmloom_view* codes,
                                               const gemmloom_output_scales* scales,
                                               const gemmloom_options* options);
/// Writes the values of `codes`, as bf16, f16 or f32. Groups and 4-bit codes run along its rows.
GEMMLOOM_API gemmloom_status gemmloom_dequantize(const gemmloom_view* codes,
                                                 const gemmloom_scales* scales,
                                                 const gemmloom_view* values,
                                                 const gemmloom_options* options);

/// The size of B in the order that this chip reads fastest against an A of `a_dtype`, with the
/// `b_scales` and `gate` of `options`; or 0 if it is best left as it is.
GEMMLOOM_API gemmloom_status gemmloom_preshuffled_bytes(int64_t a_dtype, const gemmloom_view* b,
                                                        const gemmloom_options* options,
                                                        size_t* bytes);
/// Writes B in that order to `to`, which is 16-byte aligned. The order may change with the chip and
/// the release, so do not save it.
GEMMLOOM_API gemmloom_status gemmloom_preshuffle(int64_t a_dtype, const gemmloom_view* b, void* to,
                                                 const gemmloom_options* options);

/// Compiles every kernel that a recording needs on the current GPU, also for any M up to
/// `most_rows`.
GEMMLOOM_API gemmloom_status gemmloom_precompile(const char* recording, int64_t most_rows);

/// Waits for the current GPU, and frees the scratch memory that no graph holds.
GEMMLOOM_API gemmloom_status gemmloom_release_memory(void);

/// A product whose kernels are chosen and compiled. Safe to share between threads.
typedef struct gemmloom_plan gemmloom_plan;

/// What may change between two runs of a plan. Each pointer must be as aligned as the one that the
/// plan was made with, up to 16 bytes. `beta` must be 0 if the plan was made with 0.
typedef struct gemmloom_operands {
  size_t size;
  const void* a;
  const void* b;
  /// Null if beta is 0.
  const void* c;
  void* d;
  /// In host memory, and read during the call. Null means the plan's.
  const double* alpha;
  double beta;
  /// From here on: needed if the plan was made with them, and otherwise refused.
  const void* bias;
  const void* residual;
  const void* a_scales;
  const void* a_zero_points;
  const void* a_group_index;
  const void* b_scales;
  const void* b_zero_points;
  const void* b_group_index;
  void* d_scales;
  /// The expression's, in its order.
  int64_t tensor_count;
  const void* const* tensors;
  const void* group_sizes;
  const void* a_rows;
  const void* a_outer_scales;
  const void* b_outer_scales;
} gemmloom_operands;

/// The views' pointers only give their alignment, and may be null for "16-byte aligned".
/// `options` may be null. On failure, `*plan` becomes null.
GEMMLOOM_API gemmloom_status gemmloom_plan_create(const gemmloom_view* a, const gemmloom_view* b,
                                                  const gemmloom_view* d,
                                                  const gemmloom_options* options,
                                                  gemmloom_plan** plan);
/// `plan` may be null. Runs that are queued still finish.
GEMMLOOM_API void gemmloom_plan_destroy(gemmloom_plan* plan);

/// The scratch memory that a run needs: any alignment and contents will do, but not shared with a
/// run that may overlap this one.
GEMMLOOM_API gemmloom_status gemmloom_plan_workspace_bytes(const gemmloom_plan* plan,
                                                           size_t* bytes);
/// The whole configuration, as `gemmloom_options` takes it. The text lives as long as the plan.
GEMMLOOM_API gemmloom_status gemmloom_plan_config(const gemmloom_plan* plan, const char** config);
/// 1 if the operands must be in host memory, and otherwise 0.
GEMMLOOM_API gemmloom_status gemmloom_plan_emulated(const gemmloom_plan* plan, int* emulated);

GEMMLOOM_API gemmloom_status gemmloom_plan_run(const gemmloom_plan* plan,
                                               const gemmloom_operands* operands, void* stream,
                                               void* workspace);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

#endif
