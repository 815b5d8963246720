// Takes arrays, the stream and memory from the caller's framework, through DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "array.hpp"
#include "backend/device.hpp"
#include "dlpack.hpp"

namespace gemmloom::python {

namespace nb = nanobind;

/// As frameworks name it: "bfloat16".
const char* python_name(DType dtype);

/// The elements that an array may have. `bytes` is any type of that size.
enum class Holds { floats, scales, int8, int32, indices, bytes };

/// Lives for one call, and keeps alive all that it hands out. It needs the GIL.
class Exchange {
 public:
  /// `kind` is an Arrays of _arrays.py. The array `like` decides the device and the stream.
  Exchange(nb::handle kind, nb::handle like, std::string_view name);

  /// The array `like`, which must hold floats. Call it before any Python code can change that
  /// array.
  [[nodiscard]] Array first() const { return array_of(first_, first_name_, Holds::floats); }
  Array read(nb::handle object, std::string_view name, Holds holds = Holds::floats);
  /// Refuses one that is read-only.
  Array write(nb::handle object, std::string_view name);
  /// A packed copy.
  Array compact(nb::handle object, std::string_view name, Holds holds = Holds::floats);
  nb::object make(const Shape& shape, const char* dtype);
  /// Scratch memory for work on `stream()`.
  void* borrow(std::size_t bytes);

  /// One of cpu, cuda and rocm.
  [[nodiscard]] dlpack::Device device() const { return device_; }
  [[nodiscard]] void* stream() const { return stream_; }

  /// Calls `use` with the arrays' device, and without the GIL.
  template <class Use>
  void on_device(const Use& use) const {
    const auto use_and_wait = [&](Device& device) {
      use(device);
      if (must_wait_) device.synchronize();
    };
    const nb::gil_scoped_release others_may_run;
    if (device_.type == dlpack::cpu) return use_and_wait(open_device({}, true));
    with_gpu(device_.type == dlpack::rocm, device_.id, std::ref(use_and_wait));
  }

 private:
  dlpack::Tensor tensor_of(nb::handle object, std::string_view name, bool written);
  [[nodiscard]] Array array_of(const dlpack::Tensor& tensor, std::string_view name,
                               Holds holds) const;

  nb::handle kind_, like_;
  const dlpack::ExchangeTable* table_;
  dlpack::Device device_{};
  void* stream_ = nullptr;
  bool must_wait_ = false;  // the framework hides its stream
  dlpack::Tensor first_{};
  std::string_view first_name_;
  std::vector<nb::object> kept_;
  std::shared_ptr<dlpack::ManagedTensor> scratch_;
};

}  // namespace gemmloom::python
