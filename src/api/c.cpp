// The public C interface, on top of the C++ one.
#include "api/c_arguments.hpp"

struct gemmloom_plan {
  gemmloom::Plan plan;
  std::string config = plan.config();
};

namespace gemmloom {
namespace {

thread_local const char* last_error = "";

gemmloom_status fail(gemmloom_status status, const char* message) noexcept {
  thread_local std::string text;
  try {
    last_error = text.assign(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of host memory";
  }
  return status;
}

template <class Work>
gemmloom_status status_of(const Work& work) noexcept {
  try {
    work();
    return GEMMLOOM_OK;
  } catch (const InvalidArgument& error) {
    return fail(GEMMLOOM_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return fail(GEMMLOOM_FAILURE, error.what());
  } catch (...) {
    return fail(GEMMLOOM_FAILURE, "an unknown exception");
  }
}

}  // namespace
}  // namespace gemmloom

using namespace gemmloom;

const char* gemmloom_last_error() { return last_error; }

gemmloom_status gemmloom_matmul(const gemmloom_view* a, const gemmloom_view* b,
                                const gemmloom_view* d, const gemmloom_options* options) {
  return status_of([&] {
    matmul(read_view(a, "a"), read_view(b, "b"), read_view(d, "d"), read_options(options));
  });
}

gemmloom_status gemmloom_matmul_list(int64_t count, const gemmloom_view* const* a,
                                     const gemmloom_view* const* b, const gemmloom_view* const* d,
                                     const gemmloom_options* options) {
  return status_of([&] { matmul_list(read_products(count, a, b, d), read_options(options)); });
}

gemmloom_status gemmloom_moe(const gemmloom_view* x, const gemmloom_experts* gate_up,
                             const gemmloom_experts* down, const gemmloom_routing* routing,
                             const gemmloom_view* y, const gemmloom_options* options) {
  return status_of([&] {
    moe(read_view(x, "x"), read_experts(gate_up, "gate_up"), read_experts(down, "down"),
        read_routing(routing), read_view(y, "y"), read_options(options));
  });
}

gemmloom_status gemmloom_einsum(const char* spec, const gemmloom_tensor* a,
                                const gemmloom_tensor* b, const gemmloom_tensor* d,
                                const gemmloom_options* options, const gemmloom_tensor* c) {
  return status_of([&] {
    const Options set = read_options(options, /*tensor_c=*/true);
    check_beta(c, set.beta, "c");
    einsum(&required(spec, "spec"), read_tensor(a, "a"), read_tensor(b, "b"), read_tensor(d, "d"),
           set, set.beta != 0 ? read_tensor(c, "c") : Tensor{});
  });
}

gemmloom_status gemmloom_conv(const gemmloom_tensor* x, const gemmloom_tensor* weight,
                              const gemmloom_tensor* y, const gemmloom_convolution* convolution,
                              const gemmloom_options* options, const gemmloom_tensor* residual) {
  return status_of([&] {
    const Tensor result = read_tensor(y, "y");
    conv(read_tensor(x, "x"), read_tensor(weight, "weight"), result,
         read_convolution(convolution, result), read_options(options),
         residual != nullptr ? read_tensor(residual, "residual") : Tensor{});
  });
}

gemmloom_status gemmloom_conv_input_grad(const gemmloom_tensor* dy, const gemmloom_tensor* weight,
                                         const gemmloom_tensor* dx,
                                         const gemmloom_convolution* convolution,
                                         const gemmloom_options* options) {
  return status_of([&] {
    const Tensor result = read_tensor(dx, "dx");
    conv_input_grad(read_tensor(dy, "dy"), read_tensor(weight, "weight"), result,
                    read_convolution(convolution, result), read_options(options));
  });
}

gemmloom_status gemmloom_conv_weight_grad(const gemmloom_tensor* dy, const gemmloom_tensor* x,
                                          const gemmloom_tensor* dw,
                                          const gemmloom_convolution* convolution,
                                          const gemmloom_options* options) {
  return status_of([&] {
    const Tensor result = read_tensor(dw, "dw");
    conv_weight_grad(read_tensor(dy, "dy"), read_tensor(x, "x"), result,
                     read_convolution(convolution, result), read_options(options));
  });
}

gemmloom_status gemmloom_quantize(const gemmloom_view* x, const gemmloom_view* codes,
                                  const gemmloom_output_scales* scales,
                                  const gemmloom_options* options) {
  return status_of([&] {
    quantize(read_view(x, "x"), read_view(codes, "codes"), read_scales(scales, "scales"),
             read_options(options));
  });
}

gemmloom_status gemmloom_dequantize(const gemmloom_view* codes, const gemmloom_scales* scales,
                                    const gemmloom_view* values, const gemmloom_options* options) {
  return status_of([&] {
    dequantize(read_view(codes, "codes"), read_scales(scales, "scales"),
               read_view(values, "values"), read_options(options));
  });
}

gemmloom_status gemmloom_preshuffled_bytes(int64_t a_dtype, const gemmloom_view* b,
                                           const gemmloom_options* options, size_t* bytes) {
  return status_of([&] {
    required(bytes, "bytes") =
        preshuffled_bytes(read_dtype(a_dtype, "a_dtype"), read_view(b, "b"), read_options(options));
  });
}

gemmloom_status gemmloom_preshuffle(int64_t a_dtype, const gemmloom_view* b, void* to,
                                    const gemmloom_options* options) {
  return status_of([&] {
    preshuffle(read_dtype(a_dtype, "a_dtype"), read_view(b, "b"), to, read_options(options));
  });
}

gemmloom_status gemmloom_format_named(const char* name, gemmloom_format* format) {
  return status_of([&] {
    const Format& found = format_named(&required(name, "name"));
    required(format, "format") = {static_cast<int64_t>(found.codes),
                                  static_cast<int64_t>(found.scale_type), found.block,
                                  static_cast<int64_t>(found.rule), found.has_outer_scale ? 1 : 0};
  });
}

gemmloom_status gemmloom_precompile(const char* recording, int64_t most_rows) {
  return status_of([&] { precompile(&required(recording, "recording"), most_rows); });
}

gemmloom_status gemmloom_release_memory() { return status_of(release_memory); }

gemmloom_status gemmloom_plan_create(const gemmloom_view* a, const gemmloom_view* b,
                                     const gemmloom_view* d, const gemmloom_options* options,
                                     gemmloom_plan** plan) {
  return status_of([&] {
    required(plan, "plan") = nullptr;
    *plan = new gemmloom_plan{
        {read_view(a, "a"), read_view(b, "b"), read_view(d, "d"), read_options(options)}};
  });
}

void gemmloom_plan_destroy(gemmloom_plan* plan) { delete plan; }

gemmloom_status gemmloom_plan_workspace_bytes(const gemmloom_plan* plan, size_t* bytes) {
  return status_of(
      [&] { required(bytes, "bytes") = required(plan, "plan").plan.workspace_bytes(); });
}

gemmloom_status gemmloom_plan_config(const gemmloom_plan* plan, const char** config) {
  return status_of([&] { required(config, "config") = required(plan, "plan").config.c_str(); });
}

gemmloom_status gemmloom_plan_emulated(const gemmloom_plan* plan, int* emulated) {
  return status_of(
      [&] { required(emulated, "emulated") = required(plan, "plan").plan.emulated(); });
}

gemmloom_status gemmloom_plan_run(const gemmloom_plan* plan, const gemmloom_operands* operands,
                                  void* stream, void* workspace) {
  return status_of(
      [&] { required(plan, "plan").plan.run(read_operands(operands), stream, workspace); });
}
