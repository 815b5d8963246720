#include "coding.hpp"

#include <fmt/core.h>
#include <nanobind/stl/string_view.h>

#include "problem/problem.hpp"
#include "shapes.hpp"

namespace gemmloom::python {
namespace {

using std::int64_t;

struct Coding {
  nb::handle scale, zero_point, group_index;
  DType dtype;
  Blocks blocks;
  bool odd, transposed;
  Shape preshuffled;
};

Coding read_coding(nb::handle fields) {
  if (PyTuple_Check(fields.ptr()) == 0 || PyTuple_GET_SIZE(fields.ptr()) != 11) {
    throw nb::type_error("a coding has 11 fields");
  }
  const auto at = [&](int index) { return nb::handle(PyTuple_GET_ITEM(fields.ptr(), index)); };
  const auto number = [&](int index) { return nb::cast<int64_t>(at(index)); };
  Coding coding{at(0),
                at(1),
                at(2),
                read_format(at(3)),
                {number(4), number(5), number(6), number(7)},
                number(8) != 0,
                number(9) != 0,
                {}};
  for (const nb::handle extent : nb::borrow<nb::tuple>(at(10))) {
    coding.preshuffled.push_back(nb::cast<int64_t>(extent));
  }
  return coding;
}

void require_matrix(const Array& array) {
  if (array.dimensions() >= 2) return;
  throw InvalidArgument(fmt::format("{} has shape {}, and needs at least two dimensions",
                                    array.name, text_of(array.shape)));
}

Array read_codes(Exchange& exchange, nb::handle data, std::string_view name, const Coding& coding) {
  Array codes = exchange.read(data, name, Holds::bytes);
  if (!coding.preshuffled.empty()) {
    // Its strides are not used, except that one of 0 would say that a dimension is broadcast.
    codes.shape = coding.preshuffled;
    codes.strides.assign(codes.shape.size(), 0);
    require_matrix(codes);
    if (codes.dimensions() > 2) codes.strides[0] = 1;
    codes.dtype = coding.dtype;
    return codes;
  }
  require_matrix(codes);
  const bool in_pairs = is_4_bit(coding.dtype);
  if (!codes.empty() && (!codes.has_distinct_elements(codes.dimensions() - 2) ||
                         (in_pairs && codes.strides.back() > 1))) {
    codes = exchange.compact(data, name, Holds::bytes);
  }
  codes.dtype = coding.dtype;
  if (in_pairs && codes.shape.back() > 0) {
    for (int64_t& stride : codes.strides) stride *= 2;
    codes.shape.back() = 2 * codes.shape.back() - (coding.odd ? 1 : 0);
    codes.strides.back() = 1;
  }
  return codes;
}

/// Quantized has the message for users. This guards the memory against other callers.
void check_grid(const Array& grid, const Array& codes, const Coding& coding) {
  require_matrix(grid);
  const auto count = [](int64_t extent, int64_t block, int64_t offset) {
    return block <= 0 ? 1 : (offset + extent + block - 1) / block;
  };
  Shape wanted = codes.shape;
  const Blocks& blocks = coding.blocks;
  int64_t& rows = wanted[wanted.size() - 2];
  rows = count(rows, blocks.rows, blocks.row_offset);
  wanted.back() = coding.group_index.is_none()
                      ? count(wanted.back(), blocks.columns, blocks.column_offset)
                      : grid.shape.back();
  if (broadcasts_to(grid.shape, wanted) &&
      std::equal(wanted.end() - 2, wanted.end(), grid.shape.end() - 2)) {
    return;
  }
  throw InvalidArgument(fmt::format("{}'s {} has shape {}, but must have shape {}", codes.name,
                                    grid.name, text_of(grid.shape), text_of(wanted)));
}

}  // namespace

DType read_format(nb::handle format) {
  const auto word = nb::cast<std::string_view>(format);
  if (word == "mxfp8") return DType::fp8_e4m3;
  if (word == "mxfp4") return DType::fp4_e2m1;
  const DType dtype = parse_dtype(word);
  if (!is_code(dtype)) throw InvalidArgument(fmt::format("{} is not a quantised format", word));
  return dtype;
}

void add_coded(ArraySet& arrays, Role role, std::string_view name, nb::handle data,
               nb::handle fields, Exchange& exchange) {
  const Coding coding = read_coding(fields);
  Array codes = read_codes(exchange, data, name, coding);
  const auto add = [&](Role as, Array& array) {
    if (coding.transposed) array.transpose();
    arrays.add(as, array);
  };
  const auto add_grid = [&](Role as, nb::handle object, std::string_view called, Holds holds) {
    Array grid = exchange.read(object, called, holds);
    if (grid.steps_backwards()) grid = exchange.compact(object, called, holds);
    check_grid(grid, codes, coding);
    add(as, grid);
  };

  const Role scale = scale_of(role);
  add_grid(scale, coding.scale, "scale", Holds::scales);
  if (role != Role::d && !coding.zero_point.is_none()) {
    add_grid(scale + 1, coding.zero_point, "zero_point", Holds::int8);
  }
  if (role != Role::d && !coding.group_index.is_none()) {
    Array index = exchange.read(coding.group_index, "group_index", Holds::int32);
    if (index.shape != Shape{codes.shape.back()}) {
      throw InvalidArgument(fmt::format("{}'s group_index has shape {}, but must have shape ({},)",
                                        name, text_of(index.shape), codes.shape.back()));
    }
    if (index.shape[0] > 1 && index.strides[0] != 1) {
      index = exchange.compact(coding.group_index, index.name, Holds::int32);
    }
    arrays.add(scale + 2, index);
  }
  add(role, codes);

  arrays.blocks_of(role) = coding.transposed ? coding.blocks.transposed() : coding.blocks;
  if (coding.preshuffled.empty()) return;
  if (role != Role::b) {
    throw InvalidArgument(fmt::format("{} is preshuffled, which only a weight can be", name));
  }
  arrays.b_preshuffled = true;
}

}  // namespace gemmloom::python
