#include "problem/fields.hpp"

namespace gemmloom {
namespace {

using enum Field::Trait;

char order_of(const Matrix& matrix) { return matrix.column_major() ? 'c' : 'r'; }

std::string scales_text(const ScaleGrid& grid) {
  if (!grid.present()) return {};
  return fmt::format(
      "{} {}{}{}{}", block_text(grid), name_of(grid.dtype), grid.outer_rows > 0 ? " outer" : "",
      grid.has_zero_points ? " zero_points" : "", grid.has_group_index ? " group_index" : "");
}

std::string patches_text(const Fold& fold) {
  if (!fold.present()) return {};
  std::string text =
      fmt::format("{}channels {}", fold.transposed ? "transposed " : "", fold.channels);
  for (const Fold::Axis& axis : fold.axes) {
    text += fmt::format("; extent {} taps {} step {}/1 dilation {}", axis.extent, axis.taps,
                        axis.step, axis.dilation);
  }
  return text;
}

/// All of it, in the order in which parse_product reads it. The format has a spare for each axis.
std::string fold_text(const Fold& fold) {
  if (!fold.present()) return {};
  std::vector<int64_t> numbers{fold.transposed ? 1 : 0, fold.images, fold.image_stride,
                               fold.channels};
  for (const auto& [outputs, taps, extent, stride, start, step, dilation] : fold.axes)
    numbers.insert(numbers.end(), {outputs, taps, extent, stride, start, step, dilation, 1});
  return fmt::format("{}", fmt::join(numbers, "/"));
}

std::string scatter_text(const Problem& problem) {
  std::vector<int64_t> numbers;
  for (const auto& [count, step] : problem.scatter) numbers.insert(numbers.end(), {count, step});
  return fmt::format("{}", fmt::join(numbers, "/"));
}

std::string tensors_text(const Problem& problem, bool outputs) {
  std::string text;
  for (const auto& [name, dtype, layout, written] : problem.tensors) {
    if (written != outputs) continue;
    text +=
        fmt::format("{}{}:{}x{}:{}:{}/{}/{}", text.empty() ? "" : ",", name,
                    layout.row_stride == 0 ? '1' : 'M', layout.column_stride == 0 ? '1' : 'N',
                    name_of(dtype), layout.row_stride, layout.column_stride, layout.batch_stride);
  }
  return text;
}

std::string unaligned_text(const Problem& p) {
  return fmt::format("{}{}{}", p.matrix_a().has_aligned_lines() || p.fold.present() ? "" : "a",
                     p.matrix_b().has_aligned_lines() || p.b_preshuffled ? "" : "b",
                     p.matrix_d().has_whole_vectors() ? "" : "d");
}

template <class Value>
std::string text_if(bool present, const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return text_if(present, name_of(value));
  } else if constexpr (std::is_same_v<Value, bool>) {
    return text_if(present, value ? 1 : 0);
  } else {
    return present ? fmt::to_string(value) : "";
  }
}

/// A Field's `print`, from expressions of the problem `p` and the `limits`.
#define GEMMLOOM_IF(present, ...)                                                 \
  [=]([[maybe_unused]] const Problem& p, [[maybe_unused]] const Limits& limits) { \
    return text_if(present, __VA_ARGS__);                                         \
  }
#define GEMMLOOM_IS(...) GEMMLOOM_IF(true, __VA_ARGS__)

/// `layout` gives null if the product has no such matrix.
template <class Get>
void add_strides(std::vector<Field>& fields, const std::string& matrix, Get layout) {
  for (const auto& kind : {std::pair("_row_stride", &Layout::row_stride),
                           {"_column_stride", &Layout::column_stride},
                           {"_batch_stride", &Layout::batch_stride}}) {
    fields.push_back(
        {matrix + kind.first, recorded, "", "",
         GEMMLOOM_IF(layout(p) != nullptr, layout(p) != nullptr ? layout(p)->*kind.second : 0)});
  }
}

void add_matrix(std::vector<Field>& fields, const std::string& name, Layout Problem::*layout) {
  add_strides(fields, name, [=](const Problem& p) { return &(p.*layout); });
  // Kernels depend only on whether a matrix is aligned.
  fields.push_back({name + "_offset", recorded, "", "", GEMMLOOM_IS(!(p.*layout).aligned)});
}

void add_scales(std::vector<Field>& fields, const std::string& side, ScaleGrid Problem::*grid,
                const char* block_help) {
  const auto has = [=](const Problem& p) { return (p.*grid).present(); };
  fields.insert(fields.end(),
                {{side + "_block", recorded, "--" + side + "-block", block_help,
                  GEMMLOOM_IF(has(p), block_text(p.*grid))},
                 {side + "_scale_dtype", recorded, "", "", GEMMLOOM_IF(has(p), (p.*grid).dtype)},
                 {side + "_scales", keyed | key_only, "", "", GEMMLOOM_IS(scales_text(p.*grid))}});
  add_strides(fields, side + "_scale",
              [=](const Problem& p) { return has(p) ? &(p.*grid).values : nullptr; });
  if (side == "d") return;
  add_strides(fields, side + "_zero_point", [=](const Problem& p) {
    return (p.*grid).has_zero_points ? &(p.*grid).zero_points : nullptr;
  });
  fields.insert(
      fields.end(),
      {{side + "_block_offset", recorded, "--" + side + "-block-offset",
        "Rows x K into its first block that a shard starts (default 0x0)",
        GEMMLOOM_IF(has(p), fmt::format("{}x{}", (p.*grid).row_offset, (p.*grid).k_offset))},
       {side + "_groups", recorded, "", "",
        GEMMLOOM_IF((p.*grid).has_group_index, (p.*grid).columns)},
       {side + "_zero_points", recorded, "", "", GEMMLOOM_IF((p.*grid).has_zero_points, 1)},
       {side + "_scale_offset", recorded, "", "",
        GEMMLOOM_IF(has(p) && element_bytes((p.*grid).dtype) == 1 && !(p.*grid).values.aligned, 1)},
       {side + "_outer_scale", recorded, "", "",
        GEMMLOOM_IF((p.*grid).outer_rows > 0, (p.*grid).outer_rows > 1 ? "row" : "matrix")}});
}

std::vector<Field> list_fields() {
  constexpr unsigned both = recorded | keyed;
  std::vector<Field> fields = {
      {"m", both, "-m", "Rows of A and D", GEMMLOOM_IS(p.m)},
      {"n", both, "-n", "Columns of B and D; with a gate, of B", GEMMLOOM_IS(p.n)},
      {"k", both, "-k", "Columns of A and rows of B", GEMMLOOM_IS(p.k)},
      {"batch", both, "--batch", "How many products, or images (default 1)", GEMMLOOM_IS(p.batch),
       "1"},
      {"dtype", both, "--dtype",
       "Type of A and B: bf16 (default), f16, f32, f64, fp8_e4m3, fp8_e5m2, their _fnuz forms, "
       "int8, int4, fp4_e2m1, mxfp8, mxfp4 or nvfp4",
       GEMMLOOM_IS(p.input)},
      {"out_dtype", both, "--out-dtype",
       "Type of D and what is added to it (default: the inputs', or bf16); int8 may give int32",
       GEMMLOOM_IS(p.output)},
      {"precision", both, "--precision",
       "exact (default), tf32 for f32 inputs, or fast_sums for FP8", GEMMLOOM_IS(p.precision),
       "exact"},
      {"layout", keyed, "--layout",
       "r or c, for row- or column-major A, B and optionally D (default rc)",
       GEMMLOOM_IS(
           std::string{order_of(p.matrix_a()), order_of(p.matrix_b()), order_of(p.matrix_d())}),
       "rcr"},
      {"lda", 0, "--lda", "Leading dimension of A (default: packed)"},
      {"ldb", 0, "--ldb", "Leading dimension of B"},
      {"ldd", 0, "--ldd", "Leading dimension of C, D and the residual"},
      {"alpha", 0, "--alpha", "Factor of A B (default 1)"},
      // Kernels depend only on whether it is 0.
      {"beta", recorded, "--beta", "Factor of C (default 0)", GEMMLOOM_IS(p.reads_c)},
      {"bias", both | is_switch, "--bias", "Add one row of N to every row", GEMMLOOM_IS(p.has_bias),
       "0"},
      {"activation", both, "--activation", "none (default), relu, gelu, gelu_tanh or silu",
       GEMMLOOM_IS(p.activation), "none"},
      {"residual", both | is_switch, "--residual", "Add a matrix after the activation",
       GEMMLOOM_IS(p.has_residual), "0"},
      {"broadcast", 0, "--broadcast",
       "The input that the whole batch shares: none (default), a or b"},
      {"batch_invariant", recorded | is_switch, "--batch-invariant",
       "Give a row the same bits whatever M is", GEMMLOOM_IS(limits.batch_invariant)},
      {"max_sms", both, "--max-sms", "The most SMs to occupy (default 0: all)",
       GEMMLOOM_IS(limits.max_sms), "0"},
      {"op", 0, "--op",
       "matmul, einsum, conv, conv_input_grad, conv_weight_grad, moe or list (default: as the "
       "other flags imply)"}};
  for (Field& field : fields) field.traits |= in_every_result;

  for (const auto& [name, layout] : {std::pair("a", &Problem::a),
                                     {"b", &Problem::b},
                                     {"c", &Problem::c},
                                     {"d", &Problem::d},
                                     {"bias", &Problem::bias},
                                     {"residual", &Problem::residual}})
    add_matrix(fields, name, layout);
  add_scales(fields, "a", &Problem::a_scales,
             "Rows x K that one of A's scales covers: 1x128, 1xall, allxall");
  add_scales(fields, "b", &Problem::b_scales,
             "The same for B, whose rows are N: a weight's groups are 1x128");
  add_scales(fields, "d", &Problem::d_scales, "Rows x columns that one scale of an FP8 D covers");
  fields.insert(
      fields.end(),
      {{"config"},  // its flag, --config, is read on its own
       {"b_dtype", both, "--b-dtype", "Type of B (default: as --dtype)",
        GEMMLOOM_IF(p.b_input != p.input, p.b_input)},
       {"bias_dtype", recorded, "--bias-dtype", "Type of the bias: D's (default) or f32",
        GEMMLOOM_IF(p.f32_bias, DType::f32)},
       {"scale_dtype", 0, "--scale-dtype",
        "Type of the scales: f32, bf16, f16, e8m0 or fp8_e4m3 (default: the floats', or f32)"},
       {"scale_order", 0, "--scale-order",
        "r (default) or c, for all scales or for A's, B's and D's"},
       {"scale_rule", recorded, "--scale-rule", "D's scales: ratio, round_up, ocp or given",
        GEMMLOOM_IF(p.d_scales.present(), p.d_scale_rule)},
       {"zero_points", is_switch, "--zero-points", "B's scales, or else A's, have zero points"},
       {"group_index", is_switch, "--group-index",
        "A table gives each K its block of those scales"},
       {"preshuffled", both | is_switch, "--preshuffled", "B is preshuffled",
        GEMMLOOM_IS(p.b_preshuffled), "0"},
       {"gate", both, "--gate", "Where B has its gate and up columns: halves or interleaved",
        GEMMLOOM_IS(p.gate), "none"},
       {"expression", both, "--expression", "Takes the activation's place, such as 'acc * gain'",
        GEMMLOOM_IS(p.expression)},
       {"tensors", recorded, "--tensors",
        "What the expression reads, as NAME:SHAPE[:TYPE], such as gain:1xN,mask:MxN:bf16",
        GEMMLOOM_IS(tensors_text(p, false))},
       {"epilogue_outputs", recorded, "", "", GEMMLOOM_IS(tensors_text(p, true))},
       {"experts", 0, "--experts", "How many groups, whose sizes only the device knows"},
       {"grouping", both, "--grouping", "rows (default with --experts), masked or depth",
        GEMMLOOM_IS(p.grouping), "none"},
       {"routing", 0, "--routing",
        "The groups' sizes: even (default), skewed, or such as 162/0/25"},
       {"gather", both, "--gather", "D's rows come from rows picked from an A of this many",
        GEMMLOOM_IS(p.gathered_from), "0"},
       {"fold", recorded, "", "", GEMMLOOM_IS(fold_text(p.fold))},
       {"scattered_rows", both, "", "", GEMMLOOM_IS(scatter_text(p))},
       {"listed", both, "", "", GEMMLOOM_IF(p.listed, 1), "0"},
       {"reads_c", keyed | key_only, "", "", GEMMLOOM_IS(p.reads_c), "0"},
       {"unaligned", keyed | key_only, "", "", GEMMLOOM_IS(unaligned_text(p))},
       {"patches", keyed | key_only, "", "", GEMMLOOM_IS(patches_text(p.fold))},
       {"spec", of_operations, "--spec", "An einsum's subscripts, such as 'bqd,bkd->bqk'"},
       {"sizes", of_operations, "--sizes",
        "Its sizes, such as 'b=8 q=64'; or a list's, such as 64x32x128,8x8x8"},
       {"depth", of_operations, "--depth", "Of a 3D convolution's input"},
       {"height", of_operations, "--height", "Of a 2D or 3D convolution's input"},
       {"width", of_operations, "--width",
        "Of a convolution's input, or of an expert's hidden layer"},
       {"channels", of_operations, "--channels", "Of a convolution's input"},
       {"filters", of_operations, "--filters", "The channels of its output"},
       {"kernel", of_operations, "--kernel", "A filter's size: one for all axes, or such as 3x1"},
       {"stride", of_operations, "--stride", "The same for the stride (default 1)"},
       {"padding", of_operations, "--padding", "The same for the padding at each end (default 0)"},
       {"dilation", of_operations, "--dilation", "The same for the dilation (default 1)"},
       {"conv_groups", of_operations, "--conv-groups", "Groups of channels (default 1)"},
       {"channel_order", of_operations, "--channel-order",
        "last (default) or first, in all three tensors"},
       {"tokens", of_operations, "--tokens", "Rows of an expert layer's input"},
       {"hidden", of_operations, "--hidden", "Its columns"},
       {"top_k", of_operations, "--top-k", "How many experts each token has"},
       {"input_format", of_operations, "--input-format",
        "The FP8 type to which the layer quantises its inputs"}});
  return fields;
}

#undef GEMMLOOM_IS
#undef GEMMLOOM_IF

/// A type that is the same as `dtype` goes without saying.
ProductKey without_defaults(ProductKey key) {
  const std::string dtype = key["dtype"];
  for (const Field& field : known_fields()) {
    const auto found = key.find(field.column);
    if (found == key.end() || !field.is(keyed)) continue;
    if (found->second.empty() ||
        found->second == (field.column.ends_with("_dtype") ? dtype : field.usual))
      key.erase(found);
  }
  return key;
}

/// Throws unless a product could have this value.
void check_value(const std::string& name, const std::string& value) {
  if (name.ends_with("dtype")) parse_dtype(value);
  if (name == "precision") parse_precision(value);
  if (name == "activation") parse_activation(value);
  if (name == "gate") parse_gate(value);
  if (name == "grouping") parse_grouping(value);
  if (name == "layout" && (value.size() != 3 || value.find_first_not_of("rc") != std::string::npos))
    fail("layout is '{}', and needs r or c for each of A, B and D", value);
  const bool is_size = name == "m" || name == "n" || name == "k" || name == "batch";
  if (is_size && value.find_first_not_of("0123456789") != std::string::npos)
    fail("{} is '{}', and must be one whole number", name, value);
}

}  // namespace

std::string block_text(const ScaleGrid& grid) {
  const auto side = [](int64_t block) { return block == 0 ? "all" : std::to_string(block); };
  return side(grid.block_rows) + 'x' + side(grid.block_k);
}

const std::vector<Field>& known_fields() {
  static const std::vector<Field> all = list_fields();
  return all;
}

Fields fields_of(const Problem& problem, const Limits& limits) {
  Fields fields;
  for (const Field& field : known_fields()) {
    const std::string text = field.is(recorded) ? field.print(problem, limits) : "";
    if (!text.empty()) fields[field.column] = text;
  }
  return fields;
}

ProductKey key_of(const Problem& problem, int max_sms) {
  ProductKey key;
  for (const Field& field : known_fields()) {
    if (field.is(keyed)) key[field.column] = field.print(problem, {.max_sms = max_sms});
  }
  return without_defaults(key);
}

ProductKey key_from(const ProductKey& written) {
  ProductKey key = without_defaults(written);
  for (const auto& [name, value] : key) {
    const auto field = std::ranges::find(known_fields(), name, &Field::column);
    if (field == known_fields().end() || !field->is(keyed)) fail("no product has a '{}'", name);
    check_value(name, value);
  }
  for (const char* name : {"m", "n", "k", "dtype"}) {
    if (!key.contains(name)) fail("its product has no '{}'", name);
  }
  return key;
}

}  // namespace gemmloom
