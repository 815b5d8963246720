// One call of an operation: its arguments, read and checked, and its results.
#pragma once

#include <nanobind/stl/string_view.h>

#include "batches.hpp"
#include "exchange.hpp"
#include "operations/operations.hpp"

namespace gemmloom::python {

class Call;

/// The native half of an Op of _ops/op.py.
struct Operation {
  void (*add)(Call&);
  std::vector<std::string> names;
  std::size_t arrays;              // the first arguments hold arrays, and the others are options
  bool has_out;                    // as the last of those
  nb::object quantized, epilogue;  // the classes
};

/// A result that the call makes.
struct Result {
  nb::object shape, dtype;
  bool channels_last = false;
  nb::object maker{};  // see Arrays.maker
};

/// Matrices, with their scales if they are codes.
struct Factor {
  View view;
  Scales scales{};
  bool preshuffled = false;
};

/// An array of up to three dimensions, as a batch of matrices.
View view_of(const Array& array);
Tensor tensor_of(const Array& array);
/// A, B or D of a set that has up to three dimensions. B is stored as N x K.
Factor factor_of(const ArraySet& arrays, Role role);
[[noreturn]] void refuse_type(const Array& array, std::string_view rule);
/// What GEMMLOOM_EMULATOR_LIMIT says, or the default.
int64_t emulator_limit();
/// The array that decides the device and the stream.
nb::object leading_array(const Operation& operation, const nb::tuple& arguments);

/// Each failure names the argument. A wrong kind or type is a TypeError.
class Call {
 public:
  /// With a `kind` of None, the arrays are outlines, and the call is only checked. `made` are
  /// results that an attempt to repeat it has made already.
  Call(const Operation& operation, nb::handle kind, const nb::tuple& arguments,
       std::vector<nb::object> made = {});

  /// None if the operation has no such argument.
  [[nodiscard]] nb::handle at(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return !at(name).is_none(); }
  template <class T>
  T option(std::string_view name, std::string_view wanted) const {
    return converted<T>(at(name), name, wanted);
  }
  [[nodiscard]] TensorSizes numbers(std::string_view name) const { return numbers(at(name), name); }
  static TensorSizes numbers(nb::handle given, std::string_view name);
  [[nodiscard]] std::optional<DType> dtype(std::string_view name, unsigned traits) const;
  /// Null if the argument is None.
  [[nodiscard]] const Format* format(std::string_view name) const;

  /// It is copied if its strides are negative or, for a `matrix`, make its elements overlap.
  Array read(nb::handle object, std::string_view name, Holds holds = Holds::floats,
             bool matrix = false);
  Array read(std::string_view name, Holds holds = Holds::floats) {
    return read(at(name), name, holds);
  }
  /// One contiguous row of int32.
  Array indices(nb::handle object, std::string_view name, Size count);
  /// Adds floats or a Quantized as A or B. What runs along a Quantized's rows must be along K,
  /// which is its last dimension if `k_is_last`.
  void add_factor(ArraySet& arrays, Role role, nb::handle object, std::string_view name,
                  std::optional<bool> k_is_last, Holds holds = Holds::floats);
  /// Refuses a preshuffled `weight` that was made for another use.
  void check_use(nb::handle weight, std::string_view name, DType input, Gate gate) const;
  /// Adds the scales of `codes`, checked against its shape.
  void add_grid(ArraySet& arrays, Role as, nb::handle object, const Array& codes,
                const Blocks& blocks, std::optional<DType> of_bytes, bool any_columns = false);
  /// It has the result's type, or as a bias float32, and broadcasts to `shape`.
  std::optional<Array> addend(std::string_view name, DType result, const Shape& shape);
  /// Those of an Epilogue, which broadcast to `shape`. They are also added to `options`, as views
  /// that the caller may replace.
  std::vector<Array> epilogue_tensors(const Shape& shape);

  /// Makes the results that the option `outputs` lists, and adds them to `options` likewise. In
  /// "a b|c", b and c each have `shape`, and share a result as a gate's halves do.
  std::vector<Array> epilogue_outputs(const Shape& shape, DType dtype);

  /// The type that `out` or `out_dtype` asks for, or else the default, if the factors can give it.
  DType result_type(const Array& a, const Array& b);
  Array make(const Shape& shape, std::string_view dtype, Holds holds, bool channels_last = false);
  /// `out`, or a new array.
  Array result(const Shape& shape, DType dtype, bool channels_last = false);
  /// Adds a new D of codes, with its scales unless they are given.
  void add_coded_result(ArraySet& arrays, const Shape& shape, const Format& format,
                        const Blocks& blocks, std::optional<DType> scale_type,
                        std::string_view scales_stored_as);

  /// Has `add` fill a program, with the arrays' device and without the GIL, and queues it.
  void queue(const std::function<void(Program&)>& add);

  Options options;
  Exchange exchange;
  nb::list results;
  std::vector<Result> made;
  /// Null unless the same arguments may simply queue it again.
  std::shared_ptr<const Program> program;

 private:
  template <class T>
  static T converted(nb::handle value, std::string_view name, std::string_view wanted) {
    T result{};
    if (nb::try_cast(value, result)) return result;
    refuse_kind("{} must be {}, not {}", name, wanted, nb::repr(value).c_str());
  }
  void read_options();

  const Operation& operation_;
  nb::handle kind_;
  const nb::tuple& arguments_;
  std::vector<nb::object> ready_;
};

// Each reads a call, and queues it. The Op of the same name has its arguments.
void product(Call& call);
void grouped_linear(Call& call);
void grouped_weight_grad(Call& call);
void matmul_list(Call& call);
void moe(Call& call);
void einsum(Call& call);
void conv(Call& call);
void conv_input_grad(Call& call);
void conv_weight_grad(Call& call);
void quantize(Call& call);
void quantize_ways(Call& call);
void dequantize(Call& call);
void preshuffle(Call& call);

/// Returns the list of results. If `admits` is not None, it is shown the call's arrays first, and
/// None is returned unless it says yes.
nb::object run(const Operation& operation, nb::handle kind, const nb::tuple& arguments,
               nb::handle admits);

}  // namespace gemmloom::python
