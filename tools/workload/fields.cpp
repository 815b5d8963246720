#include "workload/fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "workload/field_values.hpp"
#include "workload/group_fields.hpp"
#include "workload/heights.hpp"
#include "workload/scale_fields.hpp"
#include "workload/tensor_fields.hpp"
#include "workload/text.hpp"

namespace gemmloom::tools {
namespace {

std::int64_t extent(const Fields& fields, std::string_view name) {
  if (!fields.contains(name)) throw Error(fmt::format("{} is missing", name));
  if (const std::string& text = fields.find(name)->second; is_range(text)) {
    throw Error(fmt::format(
        "{} is the range {}: give one number. Only precompile takes ranges, of m", name, text));
  }
  return count(fields, name, 0);
}

/// Verification squares results, and kernels scale in f32: both need room.
double factor(const Fields& fields, std::string_view name, std::string_view otherwise) {
  const double value = parse_number(word(fields, name, otherwise), name);
  if (value != 0 && (std::abs(value) < 1e-20 || std::abs(value) > 1e20)) {
    throw Error(fmt::format("{} must be 0, or from 1e-20 to 1e20 in size, not {}", name, value));
  }
  return value;
}

std::int64_t offset(const Fields& fields, std::string_view name) {
  constexpr std::int64_t largest = 4096;
  const std::int64_t value = count(fields, name, 0);
  if (value > largest) throw Error(fmt::format("{} must be at most {}", name, largest));
  return value;
}

Limits parse_limits(const Fields& fields) {
  const std::int64_t most = std::numeric_limits<int>::max();
  return {is_on(fields, "batch_invariant"),
          static_cast<int>(std::min(count(fields, "max_sms", 0), most))};
}

std::string parse_layout(const Fields& fields) {
  std::string layout = word(fields, "layout", "rc");
  if (layout.size() < 2 || layout.size() > 3 ||
      layout.find_first_not_of("rc") != std::string::npos) {
    throw Error(fmt::format(
        "layout must be r or c (row- or column-major) for A, B and optionally D, not '{}'",
        layout));
  }
  layout.resize(3, 'r');
  return layout;
}

void add_strides(std::vector<Field>& fields, std::string_view matrix) {
  for (const char* kind : {"row", "column", "batch"}) {
    fields.push_back({fmt::format("{}_{}_stride", matrix, kind)});
  }
}

void add_scale_fields(std::vector<Field>& fields) {
  fields.insert(
      fields.end(),
      {{"b_dtype", "--b-dtype", "Type of B (default: as --dtype)"},
       {"a_block", "--a-block", "Rows x K that one of A's scales covers: 1x128, 1xall, allxall"},
       {"b_block", "--b-block", "The same for B, whose rows are N: a weight's groups are 1x128"},
       {"d_block", "--d-block", "Rows x columns that one scale of an FP8 D covers"},
       {"a_block_offset", "--a-block-offset", "Rows x K into its first block that A starts"},
       {"b_block_offset", "--b-block-offset", "The same for B (default 0x0)"},
       {"scale_dtype", "--scale-dtype", "Type of the scales: f32, bf16, f16 or e8m0"},
       {"scale_order", "--scale-order", "r (default) or c, for all scales or for A's, B's and D's"},
       {"scale_rule", "--scale-rule", "D's scales: ratio (default), round_up, ocp or given"},
       {"zero_points", "--zero-points", "B's scales, or else A's, have zero points", true},
       {"group_index", "--group-index", "A table gives each K its block of those scales", true},
       {"preshuffled", "--preshuffled", "B is preshuffled", true},
       {"d_scale_dtype"}});
  add_strides(fields, "d_scale");
  for (const std::string side : {"a", "b"}) {
    for (const char* part : {"_scale_dtype", "_zero_points", "_groups"}) {
      fields.push_back({side + part});
    }
    add_strides(fields, side + "_scale");
    add_strides(fields, side + "_zero_point");
  }
}

void add_operation_fields(std::vector<Field>& fields) {
  for (Field field : std::vector<Field>{
           {"spec", "--spec", "An einsum's subscripts, such as 'bqd,bkd->bqk'"},
           {"sizes", "--sizes",
            "Its sizes, such as 'b=8 q=64'; or a list's, such as 64x32x128,8x8x8"},
           {"depth", "--depth", "Of a 3D convolution's input"},
           {"height", "--height", "Of a 2D or 3D convolution's input"},
           {"width", "--width", "Of a convolution's input, or of an expert's hidden layer"},
           {"channels", "--channels", "Of a convolution's input"},
           {"filters", "--filters", "The channels of its output"},
           {"kernel", "--kernel", "A filter's size: one for all axes, or such as 3x1"},
           {"stride", "--stride", "The same for the stride (default 1)"},
           {"padding", "--padding", "The same for the padding at each end (default 0)"},
           {"dilation", "--dilation", "The same for the dilation (default 1)"},
           {"conv_groups", "--conv-groups", "Groups of channels (default 1)"},
           {"channel_order", "--channel-order", "last (default) or first, in all three tensors"},
           {"tokens", "--tokens", "Rows of an expert layer's input"},
           {"hidden", "--hidden", "Its columns"},
           {"top_k", "--top-k", "How many experts each token has"},
           {"input_format", "--input-format",
            "The FP8 type to which the layer quantises its inputs"}}) {
    field.of_operations = true;
    fields.push_back(field);
  }
}

}  // namespace

const std::vector<Field>& known_fields() {
  static const std::vector<Field> all = [] {
    std::vector<Field> fields = {
        {"m", "-m", "Rows of A and D"},
        {"n", "-n", "Columns of B and D; with a gate, of B"},
        {"k", "-k", "Columns of A and rows of B"},
        {"batch", "--batch", "How many products (default 1)"},
        {"dtype", "--dtype",
         "Type of A and B: bf16 (default), f16, f32, f64, fp8_e4m3, fp8_e5m2, their _fnuz forms, "
         "int8, int4, fp4_e2m1, mxfp8 or mxfp4"},
        {"out_dtype", "--out-dtype",
         "Type of D and what is added to it (default: the inputs', or bf16); int8 may give int32"},
        {"precision", "--precision", "exact (default), tf32 for f32 inputs, or fast_sums for FP8"},
        {"layout", "--layout", "Row- or column-major for A, B and optionally D (default rc)"},
        {"lda", "--lda", "Leading dimension of A (default: packed)"},
        {"ldb", "--ldb", "Leading dimension of B"},
        {"ldd", "--ldd", "Leading dimension of C, D and the residual"},
        {"alpha", "--alpha", "Factor of A B (default 1)"},
        {"beta", "--beta", "Factor of C (default 0)"},
        {"bias", "--bias", "Add one row of N to every row", true},
        {"activation", "--activation", "none (default), relu, gelu, gelu_tanh or silu"},
        {"residual", "--residual", "Add a matrix after the activation", true},
        {"broadcast", "--broadcast",
         "The input that the whole batch shares: none (default), a or b"},
        {"batch_invariant", "--batch-invariant", "Give a row the same bits whatever M is", true},
        {"max_sms", "--max-sms", "The most SMs to occupy (default 0: all)"},
        {"op", "--op",
         "matmul, einsum, conv, conv_input_grad, conv_weight_grad, moe or list (default: as the "
         "other flags imply)"},
        {"config"},  // its flag, --config, is read on its own
    };
    for (Field& field : fields) field.in_every_result = !field.flag.empty();
    for (const std::string matrix : {"a", "b", "c", "d", "bias", "residual"}) {
      add_strides(fields, matrix);
      fields.push_back({matrix + "_offset"});
    }
    add_scale_fields(fields);
    fields.insert(
        fields.end(),
        {{"gate", "--gate", "Where B has its gate and up columns: halves or interleaved"},
         {"expression", "--expression", "C++ in the activation's place, such as 'acc * gain'"},
         {"tensors", "--tensors", "What the expression reads, such as gain:1xN,mask:MxN:bf16"},
         {"experts", "--experts", "How many groups, whose sizes only the device knows"},
         {"grouping", "--grouping", "rows (default with --experts), masked or depth"},
         {"routing", "--routing", "The groups' sizes: even (default), skewed, or such as 162/0/25"},
         {"gather", "--gather", "D's rows come from rows picked from an A of this many"}});
    add_operation_fields(fields);
    return fields;
  }();
  return all;
}

Workload parse_workload(const Fields& fields) {
  const std::int64_t m = extent(fields, "m");
  const std::int64_t n = extent(fields, "n");
  const std::int64_t k = extent(fields, "k");
  const Grouping grouping = grouping_in(fields);
  const std::int64_t batch = batch_in(fields);
  const std::int64_t gathered_from = count(fields, "gather", 0);
  const Formats formats = parse_formats(fields);
  const std::string layout = parse_layout(fields);
  const std::string precision = word(fields, "precision", "exact");
  require_one_of(precision, {"exact", "tf32", "fast_sums"}, "precision");
  const std::string broadcast = word(fields, "broadcast", "none");
  require_one_of(broadcast, {"none", "a", "b"}, "broadcast");
  const Gate gate = parse_gate(word(fields, "gate", "none"));
  if (gate != Gate::none && n % 2 != 0) {
    throw Error(fmt::format("n is {}: it counts B's gate and up columns, so it must be even", n));
  }
  const std::int64_t d_columns = gate == Gate::none ? n : n / 2;

  const auto matrix = [&](std::string_view name, DType dtype, std::int64_t rows,
                          std::int64_t columns, char order, std::string_view leading_name) {
    const bool single = grouping == Grouping::rows
                            ? name != "b" && name != "bias"
                            : grouping == Grouping::depth && (name == "a" || name == "b");
    const bool shared = name == broadcast || (name == "bias" && grouping == Grouping::none);
    return with_strides(
        {.dtype = dtype, .rows = rows, .columns = columns, .batch = single ? 1 : batch}, fields,
        name, order, leading_name, shared);
  };
  const View a =
      matrix("a", formats.a.dtype, gathered_from > 0 ? gathered_from : m, k, layout[0], "lda");
  View b = matrix("b", formats.b.dtype, k, n, layout[1], "ldb");
  const View d = matrix("d", formats.d.dtype, m, d_columns, layout[2], "ldd");
  const DType addend = Problem{.output = d.dtype}.addend_type();
  Options options{.alpha = factor(fields, "alpha", "1"),
                  .beta = factor(fields, "beta", "0"),
                  .c = matrix("c", addend, m, d_columns, layout[2], "ldd"),
                  .activation = parse_activation(word(fields, "activation", "none")),
                  .precision = parse_precision(precision),
                  .gate = gate,
                  .epilogue = parse_epilogue(fields, d),
                  .b_preshuffled = is_on(fields, "preshuffled")};
  if (is_on(fields, "bias")) options.bias = matrix("bias", addend, 1, n, 'r', {});
  if (is_on(fields, "residual")) {
    options.residual = matrix("residual", addend, m, d_columns, layout[2], "ldd");
  }
  const auto indices = [](std::int64_t count) {
    return ConstView{.dtype = DType::int32, .rows = 1, .columns = count, .column_stride = 1};
  };
  if (grouping != Grouping::none) options.groups = {grouping, indices(batch)};
  if (gathered_from > 0) options.a_rows = indices(m);
  parse_scales(fields, a, b, d, options);
  if (options.b_preshuffled) {
    if (b.batch_stride == 0) b.batch = 1;  // its strides are ignored
    if (offset(fields, "b_offset") != 0) throw Error("a preshuffled B can have no b_offset");
  }

  Workload workload{describe(a, b, d, options), options.alpha, options.beta};
  workload.limits = parse_limits(fields);
  if (grouping != Grouping::none) {
    workload.group_sizes = parse_routing(fields, batch, grouping == Grouping::depth ? k : m,
                                         grouping == Grouping::masked);
  }
  workload.place({offset(fields, "a_offset"), offset(fields, "b_offset"),
                  offset(fields, "c_offset"), offset(fields, "d_offset"),
                  offset(fields, "bias_offset"), offset(fields, "residual_offset")});
  return workload;
}

}  // namespace gemmloom::tools
