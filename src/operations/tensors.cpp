#include "operations/tensors.hpp"

#include "gemmloom/kernel/core/helper_params.hpp"
#include "problem/views.hpp"

namespace gemmloom {
namespace {

constexpr double max_elements = 0x1p40, max_span_bytes = 0x1p40;

int64_t span_of(const ConstTensor& tensor) {
  if (element_count(tensor.shape) == 0) return 0;
  int64_t last = 0;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i)
    last += (tensor.shape[i] - 1) * tensor.strides[i];
  return (last + 1) * element_bytes(tensor.dtype);
}

ConstTensor checked(Named named) {
  ConstTensor tensor = named.tensor;
  check_sizes(tensor.shape, named.name);
  if (tensor.strides.size() != tensor.shape.size())
    refuse("{} has {} sizes but {} strides", named.name, tensor.shape.size(),
           tensor.strides.size());
  require_type(tensor.dtype, TypeInfo::floats, named.name);
  const bool empty = element_count(tensor.shape) == 0;
  const int size = element_bytes(tensor.dtype);
  double span = size;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    if (empty || tensor.shape[i] == 1) tensor.strides[i] = 0;
    if (tensor.strides[i] < 0)
      refuse("{}'s strides are {}: strides cannot be negative", named.name,
             shape_text(named.tensor.strides));
    span +=
        static_cast<double>(tensor.shape[i] - 1) * static_cast<double>(tensor.strides[i]) * size;
  }
  if (span >= max_span_bytes)
    refuse("{} spans {:.3g} bytes: a tensor must span less than 1 TiB", named.name, span);
  if (empty) return tensor;
  if (tensor.data == nullptr) refuse("{} is a null pointer", named.name);
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % size != 0)
    refuse("{} is not aligned to its {}-byte elements", named.name, size);
  return tensor;
}

bool overlaps_itself(const ConstTensor& tensor) {
  if (element_count(tensor.shape) == 0) return false;
  std::vector<std::pair<int64_t, int64_t>> by_stride;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.shape[i] > 1) by_stride.emplace_back(tensor.strides[i], tensor.shape[i]);
  }
  return !keeps_elements_apart(by_stride);
}

bool overlap(const ConstTensor& x, const ConstTensor& y) {
  const int64_t x_span = span_of(x), y_span = span_of(y);
  const auto gap = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(y.data) -
                                        reinterpret_cast<std::uintptr_t>(x.data));
  return x_span > 0 && y_span > 0 && gap < x_span && gap > -y_span;
}

void require_shape(Named named, const TensorSizes& shape) {
  if (named.tensor.shape == shape) return;
  refuse("{} has the shape {}, but must have {}", named.name, shape_text(named.tensor.shape),
         shape_text(shape));
}

void require_one_type(Named x, Named y) {
  if (x.tensor.dtype == y.tensor.dtype) return;
  refuse("{} is {} and {} is {}: they must have one type", x.name, name_of(x.tensor.dtype), y.name,
         name_of(y.tensor.dtype));
}

}  // namespace

std::string shape_text(const TensorSizes& shape) {
  return fmt::format("({})", fmt::join(shape, ", "));
}

void check_sizes(const TensorSizes& shape, std::string_view name) {
  if (shape.size() > detail::max_tensor_rank)
    refuse("{} has {} dimensions, and can have {}", name, shape.size(), detail::max_tensor_rank);
  double count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || size > max_extent)
      refuse("{} has the shape {}: sizes must be from 0 to {}", name, shape_text(shape),
             max_extent);
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (count > max_elements)
    refuse("{} has the shape {}: a tensor can have 2^40 elements", name, shape_text(shape));
}

int64_t element_count(const TensorSizes& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

TensorArguments::TensorArguments(Program& program, Named first, Named second, Named written,
                                 const TensorSizes& shape)
    : result(checked(written)), program_(program), result_name_(written.name) {
  require_shape(written, shape);
  if (overlaps_itself(result))
    refuse(
        "{} has the shape {} and the strides {}: each stride must pass all the smaller ones' reach",
        written.name, shape_text(shape), shape_text(written.tensor.strides));
  left = input(first);
  right = input(second);
  require_one_type(first, second);
  if (!can_give(left.dtype, result.dtype))
    refuse("{} is {}, which {} inputs cannot give", written.name, name_of(result.dtype),
           name_of(left.dtype));
  program.use(result.data, span_of(result), std::string(written.name), true);
}

ConstTensor TensorArguments::addend(Named addend) {
  require_shape(addend, result.shape);
  require_one_type(addend, {result, result_name_});
  const bool in_place =
      addend.tensor.data == result.data && checked(addend).strides == result.strides;
  return in_place ? result : input(addend);
}

ConstTensor TensorArguments::input(Named input) {
  ConstTensor tensor = checked(input);
  if (overlap(tensor, result))
    refuse("{0} overlaps {1}: give {0} memory of its own", result_name_, input.name);
  program_.use(tensor.data, span_of(tensor), std::string(input.name));
  return tensor;
}

void refuse_tensor_options(std::string_view operation, const Options& options,
                           std::initializer_list<std::string_view> taken) {
  refuse_options(operation, options, taken);
  if (options.c.rows != 0) refuse_option(operation, "c");
  if (options.batch_invariant) refuse_option(operation, "batch_invariant");
}

std::optional<ConstView> as_matrices(const ConstTensor& tensor, std::size_t column_rank) {
  ConstView view{tensor.data, tensor.dtype, 1, 1, 0, 0, tensor.shape[0], tensor.strides[0]};
  const bool empty = element_count(tensor.shape) == 0;
  for (std::size_t i = 1; i < tensor.shape.size(); ++i) {
    const bool of_rows = i + column_rank < tensor.shape.size();
    int64_t& extent = of_rows ? view.rows : view.columns;
    int64_t& stride = of_rows ? view.row_stride : view.column_stride;
    if (tensor.shape[i] == 1) continue;
    if (!empty && extent > 1 && stride != tensor.shape[i] * tensor.strides[i]) return std::nullopt;
    extent *= tensor.shape[i];
    stride = tensor.strides[i];
  }
  return view;
}

bool has_lines(const ConstView& view) {
  const auto by_rows = [](const ConstView& of) {
    return of.column_stride == 1 && of.columns > 1 && (of.rows == 1 || of.row_stride >= of.columns);
  };
  return view.rows * view.columns <= 1 || by_rows(view) || by_rows(transposed(view));
}

}  // namespace gemmloom
