// Reads a product's types and scales from its fields.
#include "problem/fields.hpp"

#include "support/text.hpp"

namespace gemmloom {
namespace {

/// One letter serves all three grids.
std::string parse_scale_order(const Fields& fields) {
  std::string order = word(fields, "scale_order", "r");
  if (order.empty() || order.size() > 3 || order.find_first_not_of("rc") != std::string::npos)
    fail(
        "scale_order must be r or c (row- or column-major, as rows x K) for all scales, or for "
        "A's, B's and optionally D's, not '{}'",
        order);
  order.resize(3, order.size() == 1 ? order[0] : 'r');
  return order;
}

/// The scales of one matrix, which is seen as rows x K.
class ScaleFields {
 public:
  ScaleFields(const Fields& fields, char side, const View& codes, const Format& format)
      : fields_(fields), side_(side), codes_(codes), format_(format) {
    const std::string block =
        word(fields, own("block"), format.block > 0 ? fmt::format("1x{}", format.block) : "none");
    if (block != "none") block_ = parse_sides(block, own("block"), /*is_block=*/true);
  }

  [[nodiscard]] bool present() const { return block_.has_value(); }

  /// `chosen` says whether the fields `zero_points` and `group_index` mean this matrix.
  [[nodiscard]] Scales read(DType usual, char order, bool chosen) const {
    const bool zero_points =
        is_on(fields_, own("zero_points"), chosen && is_on(fields_, "zero_points"));
    const bool indexed = chosen && is_on(fields_, "group_index");
    const Sides offset =
        parse_sides(word(fields_, own("block_offset"), "0x0"), own("block_offset"), false);
    const Sides block = block_.value_or(Sides{});
    const int64_t k_blocks = blocks(codes_.columns, block.k, offset.k);
    const int64_t groups = count(fields_, own("groups"), indexed ? k_blocks : 0);
    if (!present()) {
      if (!zero_points && groups == 0 && offset.rows == 0 && offset.k == 0) return {};
      fail("zero points, a group index and a block offset need scales: give {}, such as 1x128",
           own("block"));
    }

    const std::string dtype =
        word(fields_, "scale_dtype", name_of(format_.block > 0 ? format_.scale_type : usual));
    View grid{.dtype = parse_dtype(word(fields_, own("scale_dtype"), dtype)),
              .rows = blocks(codes_.rows, block.rows, offset.rows),
              .columns = groups > 0 ? groups : k_blocks,
              .batch = codes_.batch};
    const auto laid_out = [&](std::string_view name) {
      const View view = with_strides(grid, fields_, own(name), order, {}, codes_.batch_stride == 0);
      return side_ == 'b' ? transposed(view) : view;
    };
    Scales scales{laid_out("scale"), block.rows, block.k, offset.rows, offset.k};
    if (side_ == 'b') {
      std::swap(scales.block_rows, scales.block_columns);
      std::swap(scales.row_offset, scales.column_offset);
    }
    grid.dtype = DType::int8;
    if (zero_points) scales.zero_points = laid_out("zero_point");
    if (groups > 0) {
      scales.group_index = {
          .dtype = DType::int32, .rows = 1, .columns = codes_.columns, .column_stride = 1};
    }
    const std::string outer =
        word(fields_, own("outer_scale"), format_.has_outer_scale ? "matrix" : "none");
    require_one_of(outer, {"none", "matrix", "row"}, own("outer_scale"));
    grid = {.dtype = DType::f32,
            .rows = outer == "row" ? codes_.rows : 1,
            .columns = 1,
            .batch = codes_.batch};
    if (outer != "none") scales.outer = laid_out("outer_scale");
    return scales;
  }

 private:
  [[nodiscard]] std::string own(std::string_view name) const {
    return fmt::format("{}_{}", side_, name);
  }

  /// An extent past the limit is refused later, by name.
  static int64_t blocks(int64_t extent, int64_t block, int64_t offset) {
    return block == 0 ? 1 : (offset + std::min(extent, max_extent) + block - 1) / block;
  }

  const Fields& fields_;
  char side_;
  View codes_;
  Format format_;
  std::optional<Sides> block_;
};

}  // namespace

Sides parse_sides(std::string_view text, std::string_view name, bool is_block) {
  const auto side = [&](std::string_view part) -> int64_t {
    if (is_block && part == "all") return 0;
    const bool digits = !part.empty() && part.size() <= 10 &&
                        part.find_first_not_of("0123456789") == std::string_view::npos;
    const int64_t value = digits ? parse_count(part, name) : -1;
    if (value >= (is_block ? 1 : 0)) return value;
    fail("{} must be rows x K, such as {}, not '{}'", name,
         is_block ? "1x128, 1xall or allxall" : "64x0", text);
  };
  const std::size_t cross = text.find('x');
  return {side(trim(text.substr(0, cross))),
          side(cross == std::string_view::npos ? "" : trim(text.substr(cross + 1)))};
}

Format parse_format(std::string_view name) {
  if (std::ranges::count(all_formats(), name, &Format::name) > 0) return format_named(name);
  try {
    return {name_of(parse_dtype(name)), parse_dtype(name)};
  } catch (const Error& error) {
    std::string message = error.what();
    for (const Format& format : all_formats())
      message += format.block > 0 ? fmt::format(", {}", format.name) : "";
    throw Error(message);
  }
}

Formats parse_formats(const Fields& fields) {
  const std::string a_name = word(fields, "dtype", "bf16");
  const Format a = parse_format(a_name);
  const Format b = parse_format(word(fields, "b_dtype", a_name));
  const DType usual = !is_code(a.codes) ? a.codes : !is_code(b.codes) ? b.codes : DType::bf16;
  return {a, b, parse_format(word(fields, "out_dtype", name_of(usual)))};
}

void parse_scales(const Fields& fields, const View& a, const View& b, const View& d,
                  Options& options) {
  const Formats formats = parse_formats(fields);
  const std::string order = parse_scale_order(fields);
  const ScaleFields of_a(fields, 'a', a, formats.a);
  const ScaleFields of_b(fields, 'b', transposed(b), formats.b);
  const auto usual_against = [](DType other) {
    return is_narrow_float(other) ? other : DType::f32;
  };
  const bool only_a = of_a.present() && !of_b.present();
  options.a_scales = of_a.read(usual_against(b.dtype), order[0], only_a);
  options.b_scales = of_b.read(usual_against(a.dtype), order[1], !only_a);

  const Scales of_d = ScaleFields(fields, 'd', d, formats.d).read(DType::f32, order[2], false);
  const bool needs_powers = formats.d.block == 0 && of_d.values.dtype == DType::e8m0;
  const ScaleRule rule = needs_powers ? ScaleRule::round_up : formats.d.rule;
  options.d_scales = {writable(of_d.values), of_d.block_rows, of_d.block_columns,
                      parse_scale_rule(word(fields, "scale_rule", name_of(rule)))};
}

}  // namespace gemmloom
