#include "operations/conversions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "plan/kernel_for.hpp"
#include "plan/quantize_plan.hpp"
#include "plan/sources.hpp"
#include "problem/views.hpp"
#include "select/coding.hpp"

namespace gemmloom {
namespace {

using std::int64_t;

/// The memory of one call, checked.
class Call {
 public:
  Call(Device& device, const std::vector<Argument>& arguments, void* stream) : stream_(stream) {
    check_arguments(arguments);
    regions_.reserve(arguments.size() + 1);
    for (const Argument& argument : arguments) {
      device.require_reachable(argument.first, argument.name, stream);
      add(argument.first, argument.matrix.span(), argument.written);
    }
  }

  void add(const void* first, int64_t bytes, bool written) {
    regions_.push_back({first, static_cast<std::size_t>(bytes), written});
  }

  template <class Params>
  void launch(const Kernel& kernel, const Params& params, int64_t workgroups) const {
    // HIP counts a grid's lanes in 32 bits. These kernels loop.
    constexpr int64_t most = 1 << 21;
    kernel.launch({static_cast<int>(std::min(workgroups, most)), 1,
                   std::as_bytes(std::span(&params, 1)), regions_, stream_});
  }

 private:
  void* stream_;
  std::vector<Region> regions_;
};

void check_types(DType values, std::string_view name, DType codes) {
  if (values >= DType::f64) {
    throw InvalidArgument(fmt::format("{} is {}: use bf16, f16 or f32", name, name_of(values)));
  }
  if (!is_code(codes)) {
    throw InvalidArgument(fmt::format(
        "the matrix of codes is {}: use an FP8 type, int8, int4 or fp4_e2m1", name_of(codes)));
  }
}

/// Checks both, and says whether they have any elements.
bool check_views(const ConstView& from, std::string_view from_name, const View& to,
                 std::string_view to_name) {
  check_view(from, from_name, Use::addend);
  check_view(to, to_name, Use::result);
  if (from.rows != to.rows || from.columns != to.columns ||
      (from.batch != to.batch && from.batch != 1)) {
    throw InvalidArgument(fmt::format(
        "{} is {}x{} with a batch of {}, so {} must be too, but is {}x{} with a batch of {}",
        from_name, from.rows, from.columns, from.batch, to_name, to.rows, to.columns, to.batch));
  }
  return to.rows > 0 && to.columns > 0 && to.batch > 0;
}

Matrix matrix_of(const ConstView& view, int64_t batch) {
  return {view.rows, view.columns, batch, element_bytes(view.dtype), layout_of(view)};
}

constexpr const char* codes_name = "the matrix of codes";

}  // namespace

void quantize(Device& device, const ConstView& x, const View& codes, const OutputScales& scales,
              void* stream) {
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
  Call call(device, arguments, stream);
  const QuantizePlan plan(from, x.dtype, to, codes.dtype, grid, scales.rule);
  const auto load = [&](const detail::QuantizeSpec& spec) -> const Kernel& {
    return kernel_for(device, spec, [&] { return quantize_source(device.chip().target, spec); });
  };
  const auto run = [&](void* workspace) {
    plan.bind({x.data, codes.data, scales.values.data, workspace},
              [&](const detail::QuantizeSpec& spec, const auto& params, int64_t workgroups) {
                call.launch(load(spec), params, workgroups);
              });
  };
  if (plan.workspace_bytes() == 0) return run(nullptr);
  // Other calls wait for the workspace, so nothing is compiled while it is held.
  for (const detail::QuantizeSpec& spec : plan.kernels()) load(spec);
  device.with_workspace(plan.workspace_bytes(), stream, [&](void* workspace) {
    call.add(workspace, plan.workspace_bytes(), true);
    run(workspace);
  });
}

void dequantize(Device& device, const ConstView& codes, const Scales& scales, const View& values,
                void* stream) {
  constexpr const char* values_name = "the result";
  check_types(values.dtype, values_name, codes.dtype);
  if (!check_views(codes, codes_name, values, values_name)) return;
  check_pairs(codes, codes_name, /*down=*/false);
  const int64_t batch = values.batch;
  const ScaleGrid grid = describe_scales(scales, codes, "the matrix", /*k_down=*/false, batch);
  const Matrix from = in_units(matrix_of(codes, batch), codes.dtype);
  const Matrix to = matrix_of(values, batch);

  const Operands::ScalePointers pointers{scales.values.data, scales.zero_points.data,
                                         scales.group_index.data};
  std::vector<Argument> arguments{{from, codes.data, codes_name},
                                  {to, values.data, values_name, true}};
  add_scale_arguments(arguments, grid, pointers, "the matrix", codes.columns, batch);
  const Call call(device, arguments, stream);

  const detail::Type code = kernel_type(codes.dtype), value = kernel_type(values.dtype);
  const detail::Coding coding = full_coding(code, grid);
  const std::array<int, 6> description{static_cast<int>(code),
                                       static_cast<int>(value),
                                       static_cast<int>(coding.scaling),
                                       static_cast<int>(coding.scale_type),
                                       static_cast<int>(coding.zero_points),
                                       static_cast<int>(coding.indexed)};
  const Kernel& kernel = kernel_for(
      device, description, [&] { return dequantize_source(device.chip().target, coding, value); });
  const detail::Coord size{static_cast<int>(to.rows), static_cast<int>(to.columns)};
  const Matrix lines = to.by_lines();
  call.launch(
      kernel,
      detail::DequantizeParams{view_of(from, codes.data), view_of(to, values.data),
                               scale_params(grid, pointers, {size.row, 1, 0}, batch), size,
                               static_cast<int>(batch), to.column_major()},
      detail::ceil_div<int64_t>(lines.columns, detail::dequantized_stretch) * lines.rows * batch);
}

}  // namespace gemmloom
