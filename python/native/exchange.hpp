// Takes arrays, the stream and memory from the caller's framework, through DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <boost/container/small_vector.hpp>
#include <memory>
#include <vector>

#include "array.hpp"
#include "backend/device.hpp"
#include "dlpack.hpp"

namespace gemmloom::python {

namespace nb = nanobind;

/// As frameworks name it: "bfloat16".
const char* python_name(DType dtype);

/// The elements that an array may have. `bytes` is any type of that size. A plain product
/// has `factors`, which may be int8, and `results`, which may be int32.
enum class Holds { floats, factors, results, scales, int8, int32, indices, bytes };

/// Lives for one call, and keeps alive all that it hands out. It needs the GIL.
class Exchange {
 public:
  /// `kind` is an Arrays of _arrays.py. The array `like` decides the device and the stream.
  Exchange(nb::handle kind, nb::handle like, std::string_view name);

  /// The array `like`. Call it before any Python code can change that array.
  [[nodiscard]] Array first(Holds holds = Holds::floats) const {
    return array_of(first_, first_name_, holds);
  }
  Array read(nb::handle object, std::string_view name, Holds holds = Holds::floats);
  /// Refuses one that is read-only.
  Array write(nb::handle object, std::string_view name, Holds holds = Holds::floats);
  /// A packed copy.
  Array compact(nb::handle object, std::string_view name, Holds holds = Holds::floats);
  nb::object make(const Shape& shape, const char* dtype);
  /// As Device::with_workspace, for `stream()`, and from the framework's memory. It is for use
  /// without the GIL.
  template <class Use>
  void with_workspace(Device& device, std::size_t bytes, const Use& use) {
    if (bytes == 0 || borrow(device, bytes)) return use(bytes == 0 ? nullptr : workspace_);
    device.with_workspace(bytes, stream_, use);
  }

  /// One of cpu, cuda and rocm.
  [[nodiscard]] dlpack::Device device() const { return device_; }
  [[nodiscard]] void* stream() const { return stream_; }

  /// Calls `use` with the arrays' device, and without the GIL.
  template <class Use>
  void on_device(const Use& use) {
    check_memory();
    on_device_again(use);
  }

  /// The same, for addresses that an earlier call has checked.
  template <class Use>
  void on_device_again(const Use& use) const {
    const auto use_and_wait = [&](Device& device) {
      use(device);
      if (must_wait_) device.synchronize();
    };
    const nb::gil_scoped_release others_may_run;
    if (device_.type == dlpack::cpu) return use_and_wait(open_device({}, true));
    with_gpu(device_.type == dlpack::rocm, device_.id, std::ref(use_and_wait));
  }

 private:
  /// A framework may free an array's memory and leave its shape.
  void check_memory();
  /// False if the framework would take the memory back from a graph that is being captured.
  bool borrow(const Device& device, std::size_t bytes);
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
  boost::container::small_vector<std::pair<nb::handle, std::string_view>, 8> unchecked_;
  std::shared_ptr<dlpack::ManagedTensor> scratch_;
  void* workspace_ = nullptr;
  std::size_t room_ = 0;
};

}  // namespace gemmloom::python
