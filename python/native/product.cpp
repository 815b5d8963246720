#include "product.hpp"

#include <nanobind/stl/string_view.h>

#include <fmt/core.h>

#include "batches.hpp"
#include "checks.hpp"
#include "coding.hpp"
#include "options.hpp"
#include "plan/plan_table.hpp"
#include "repeats.hpp"

namespace gemmloom::python {
namespace {

constexpr OperandNames matmul_names{"a", "b", "c", "out", "bias", "residual"};
constexpr OperandNames linear_names{"x", "weight", "bias", "out", "bias", "residual"};

class Product {
 public:
  explicit Product(Arguments& given)
      : given_(given),
        options_(given.options),
        names_(given.linear ? linear_names : matmul_names),
        exchange_(given.kind, given.a, names_.a) {
    if (given.extras != nullptr) {
      add_with(*given.extras);
    } else {
      add_factors(nb::none(), nb::none());
      add_if_given(given.linear ? Role::bias : Role::c, given.c, names_.c);
    }
    if (!given.out.is_none() && !arrays_.has(Role::d)) {
      arrays_.emplace(Role::d,
                      [&] { return exchange_.write(given.out, names_.d, Holds::results); });
    }
    if (exchange_.device().type == dlpack::cpu) options_.emulator_limit = emulator_limit();
  }

  nb::object compute() {
    nb::object result = nb::borrow(given_.out);
    if (given_.out.is_none()) {
      const auto [shape, dtype] = check();
      result = exchange_.make(shape, python_name(dtype));
      arrays_.add(Role::d, exchange_.read(result, names_.d, Holds::results));
    }
    const Signature signature = sign();
    if (const auto bound = signature.recall(); bound && repeat(*bound)) return result;

    if (!given_.out.is_none()) check();
    if (arrays_[Role::d].empty()) return result;
    const bool copied = make_readable();
    if (arrays_.has(Role::bias)) place_bias();
    auto bound = run();
    if (bound && !copied) signature.remember(std::move(bound));
    return result;
  }

 private:
  void add_if_given(Role role, nb::handle object, std::string_view name) {
    if (object.is_none()) return;
    arrays_.emplace(role, [&] { return exchange_.read(object, name); });
    objects_[role] = object;
  }

  void add_factors(nb::handle a_coding, nb::handle b_coding) {
    if (a_coding.is_none()) {
      arrays_.emplace(Role::a, [&] { return exchange_.first(Holds::factors); });
      objects_[Role::a] = given_.a;
    } else {
      add_coded(arrays_, Role::a, names_.a, given_.a, a_coding, exchange_);
    }
    if (b_coding.is_none()) {
      arrays_.emplace(Role::b, [&] { return exchange_.read(given_.b, names_.b, Holds::factors); });
      objects_[Role::b] = given_.b;
    } else {
      add_coded(arrays_, Role::b, names_.b, given_.b, b_coding, exchange_);
    }
  }

  void add_with(const Extras& extras) {
    add_factors(extras.a_coding, extras.b_coding);
    add_if_given(Role::c, given_.c, names_.c);
    add_if_given(Role::bias, extras.bias, names_.bias);
    add_if_given(Role::residual, extras.residual, names_.residual);
    const std::size_t count = nb::len(extras.tensors);
    if (count > max_epilogue_tensors || count != nb::len(extras.names)) {
      throw InvalidArgument(
          fmt::format("an epilogue has up to {} tensors, each with a name", max_epilogue_tensors));
    }
    for (std::size_t i = 0; i < count; ++i) {
      // The caller's sequence keeps the name alive.
      const auto name = nb::cast<std::string_view>(extras.names[i]);
      objects_[Role::tensor + i] = extras.tensors[i];
      arrays_.add(Role::tensor + i, exchange_.read(objects_[Role::tensor + i], name));
      options_.epilogue.tensors.push_back({std::string(name), {}});
    }
    if (!extras.d_coding.is_none()) {
      add_coded(arrays_, Role::d, names_.d, given_.out, extras.d_coding, exchange_);
      options_.d_scales.rule = extras.rule;
    }
  }

  /// Returns the result's shape and type.
  std::pair<Shape, DType> check() const {
    return check_product(arrays_, given_.linear, given_.out_dtype, options_);
  }

  [[nodiscard]] Signature sign() const {
    Signature signature;
    signature.add(arrays_);
    signature.add(options_);
    signature.add(given_.linear ? 1 : 0);
    signature.add(given_.out_dtype ? static_cast<int>(*given_.out_dtype) : -1);
    return signature;
  }

  /// Copies the float inputs whose strides no kernel takes, and says whether there were any.
  bool make_readable() {
    bool copied = false;
    for (const ArraySet::Entry& entry : arrays_) {
      const Array& input = entry.array;
      if (!objects_[entry.role].is_valid() || input.empty()) continue;
      if (entry.role <= Role::b ? input.has_distinct_elements(input.dimensions() - 2)
                                : !input.steps_backwards()) {
        continue;
      }
      arrays_[entry.role] = exchange_.compact(objects_[entry.role], input.name, Holds::factors);
      copied = true;
    }
    return copied;
  }

  /// The kernels' bias is one row that lies apart from D. Any other takes C's place.
  void place_bias() {
    const Array& bias = arrays_[Role::bias];
    const int rows = bias.dimensions() - (arrays_[Role::b].dimensions() > 1 ? 2 : 1);
    const bool by_rows = arrays_[Role::a].dimensions() > 1 && bias.stride(rows) != 0;
    const bool c_is_free = !arrays_.has(Role::c) && options_.gate == Gate::none;
    if (c_is_free && (by_rows || bias.data == arrays_[Role::d].data)) {
      arrays_.recast(Role::bias, Role::c);
      options_.beta = 1;
      c_is_bias_ = true;
    } else if (by_rows) {
      throw InvalidArgument(
          fmt::format("bias has shape {}, but with c or a gate it must be the same for every row",
                      text_of(bias.shape)));
    }
  }

  /// False if the launches are another device's.
  bool repeat(const BoundPlan& bound) {
    bool same = false;
    exchange_.on_device_again([&](Device& device) {
      same = &device == &bound.plan().device();
      if (!same) return;
      exchange_.with_workspace(device, bound.plan().workspace_bytes(), [&](void* workspace) {
        bound.queue(exchange_.stream(), workspace);
      });
    });
    return same;
  }

  void set_options(const Batches& batches, const Views& views) {
    if (options_.beta != 0) options_.c = views[Role::c];
    options_.bias = views[Role::bias];
    if (given_.extras == nullptr) return;
    options_.residual = views[Role::residual];
    options_.a_scales = batches.scales(views, Role::a);
    options_.b_scales = batches.scales(views, Role::b);
    options_.d_scales = batches.output_scales(views, options_.d_scales.rule);
    options_.b_preshuffled = arrays_.b_preshuffled;
    std::vector<Epilogue::Tensor>& tensors = options_.epilogue.tensors;
    for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i].view = views[Role::tensor + i];
  }

  /// Returns the launches, if they came from one plan.
  std::shared_ptr<const BoundPlan> run() {
    const Batches batches(arrays_, given_.linear);
    if (batches.count() > 1) check_apart(arrays_, options_.beta != 0);
    OperandNames names = names_;
    if (c_is_bias_) names.c = names.bias;
    std::shared_ptr<const BoundPlan> bound;
    exchange_.on_device([&](Device& device) {
      for (std::int64_t index = 0; index < batches.count(); ++index) {
        const Views views = batches[index];
        set_options(batches, views);
        const View &a = views[Role::a], &b = views[Role::b], &d = views[Role::d];
        const Problem problem = describe(a, b, d, options_);
        const Operands operands = operands_of(a, b, d, options_);
        check_operands(problem, operands, names);
        const LaunchPlan plan = plan_for(device, problem, options_);
        exchange_.with_workspace(device, plan.workspace_bytes(), [&](void* workspace) {
          bound = std::make_shared<const BoundPlan>(plan, operands, workspace);
          bound->queue(exchange_.stream(), workspace);
        });
      }
    });
    return batches.count() == 1 ? bound : nullptr;
  }

  const Arguments& given_;
  Options& options_;
  const OperandNames& names_;
  Exchange exchange_;
  ArraySet arrays_;
  ByRole<nb::handle> objects_;  // of the float inputs
  bool c_is_bias_ = false;
};

}  // namespace

nb::object compute(Arguments& arguments) { return Product(arguments).compute(); }

}  // namespace gemmloom::python
