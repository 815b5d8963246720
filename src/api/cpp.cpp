// The public C++ interface.
#include "operations/operations.hpp"
#include "operations/precompile.hpp"
#include "support/files.hpp"

namespace gemmloom {

/// What a preshuffled B's order depends on. Its bytes cannot show that to the host, so it is
/// remembered by address.
class PreshuffledUse {
 public:
  PreshuffledUse(DType a_dtype, const ConstView& b, Gate gate)
      : a_dtype_(a_dtype), gate_(gate), weight_(b.dtype, b.rows, b.columns, b.batch) {}

  void remember(const void* copy) const {
    const std::lock_guard lock(mutex);
    by_address().insert_or_assign(copy, *this);
  }

  /// Throws if such a weight was last preshuffled to `copy` for another use.
  void check(const void* copy) const {
    const std::lock_guard lock(mutex);
    const auto found = by_address().find(copy);
    if (found == by_address().end()) return;
    const PreshuffledUse& made = found->second;
    if (made.weight_ != weight_ || (made.a_dtype_ == a_dtype_ && made.gate_ == gate_)) return;
    refuse("B was preshuffled for an A of {} and the gate {}, but this product has {} and {}",
           name_of(made.a_dtype_), name_of(made.gate_), name_of(a_dtype_), name_of(gate_));
  }

 private:
  static std::map<const void*, PreshuffledUse>& by_address() {
    static auto& uses = *new std::map<const void*, PreshuffledUse>;
    return uses;
  }

  static inline std::mutex mutex;
  DType a_dtype_;
  Gate gate_;
  std::tuple<DType, int64_t, int64_t, int64_t> weight_;
};

namespace {

/// Calls `add` with a program, which it then queues.
template <class Add, class... Arguments>
void queue(const Options& options, Add add, const Arguments&... arguments) {
  Program program(open_device({}, options.emulate), options.max_sms);
  add(program, arguments...);
  program.run(options.stream);
}

/// The type that meets B.
DType multiplied(DType a_dtype, const Options& options) {
  return options.input_format.empty() ? a_dtype : format_named(options.input_format).codes;
}

LaunchPlan plan_for(const ConstView& a, const ConstView& b, const View& d, const Options& options) {
  if (!options.input_format.empty()) refuse("a plan takes no input_format: quantize A first");
  return plan_for(open_device({}, options.emulate), describe(a, b, d, options), options);
}

}  // namespace

void matmul(const ConstView& a, const ConstView& b, const View& d, const Options& options) {
  if (options.b_preshuffled)
    PreshuffledUse(multiplied(a.dtype, options), b, options.gate).check(b.data);
  queue(options, add_matmul, a, b, d, options, OperandNames{}, false);
}

void matmul_list(const std::vector<ListedProduct>& products, const Options& options) {
  queue(options, add_list, products, options);
}

void moe(const ConstView& x, const Experts& gate_up, const Experts& down, const Routing& routing,
         const View& y, const Options& options) {
  const DType inner = routing.input_format.value_or(x.dtype);
  if (gate_up.preshuffled)
    PreshuffledUse(inner, gate_up.weights, options.gate).check(gate_up.weights.data);
  if (down.preshuffled) PreshuffledUse(inner, down.weights, Gate::none).check(down.weights.data);
  queue(options, add_moe, x, gate_up, down, routing, y, options);
}

void einsum(std::string_view spec, const ConstTensor& a, const ConstTensor& b, const Tensor& d,
            const Options& options, const ConstTensor& c) {
  queue(options, add_einsum, spec, a, b, d, options, c);
}

void conv(const ConstTensor& x, const ConstTensor& weight, const Tensor& y,
          const Convolution& convolution, const Options& options, const ConstTensor& residual) {
  queue(options, add_conv, x, weight, y, convolution, options, residual);
}

void conv_input_grad(const ConstTensor& dy, const ConstTensor& weight, const Tensor& dx,
                     const Convolution& convolution, const Options& options) {
  queue(options, add_conv_input_grad, dy, weight, dx, convolution, options);
}

void conv_weight_grad(const ConstTensor& dy, const ConstTensor& x, const Tensor& dw,
                      const Convolution& convolution, const Options& options) {
  queue(options, add_conv_weight_grad, dy, x, dw, convolution, options);
}

void quantize(const ConstView& x, const View& codes, const OutputScales& scales,
              const Options& options) {
  queue(options, add_quantize, x, codes, scales);
}

void dequantize(const ConstView& codes, const Scales& scales, const View& values,
                const Options& options) {
  queue(options, add_dequantize, codes, scales, values);
}

std::size_t preshuffled_bytes(DType a_dtype, const ConstView& b, const Options& options) {
  return preshuffled_bytes(open_device({}, options.emulate).chip(), multiplied(a_dtype, options), b,
                           options);
}

void preshuffle(DType a_dtype, const ConstView& b, void* to, const Options& options) {
  a_dtype = multiplied(a_dtype, options);
  queue(options, [&](Program& program) { add_preshuffle(program, a_dtype, b, to, options); });
  PreshuffledUse(a_dtype, b, options.gate).remember(to);
}

void precompile(const std::string& recording, int64_t most_rows) {
  std::optional<Heights> wider;
  if (most_rows != 0) wider = parse_heights(fmt::format("1..{}", most_rows), "the range of M");
  Precompiler kernels(open_device().chip(), /*emulate=*/false);
  const SheetText sheet = split_sheet(read_file(recording, max_sheet_bytes), recording);
  for (const Cells& row : sheet.rows)
    kernels.add(row, row.fields.contains("config") ? row.fields.at("config") : "", wider);
  kernels.compile([](const std::string&) {});
}

void release_memory() { open_device().release_workspaces(); }

struct Plan::State {
  LaunchPlan plan;
  double alpha, beta;  // for a run that names none
  PreshuffledUse b;
};

Plan::Plan(const ConstView& a, const ConstView& b, const View& d, const Options& options)
    : state_(std::make_shared<const State>(State{plan_for(a, b, d, options),
                                                 options.alpha,
                                                 options.beta.value_or(1),
                                                 {a.dtype, b, options.gate}})) {}

std::size_t Plan::workspace_bytes() const { return state_->plan.workspace_bytes(); }
std::string Plan::config() const { return to_string(state_->plan.config()); }
bool Plan::emulated() const { return state_->plan.device().emulated(); }

void Plan::run(const Operands& operands, void* stream, void* workspace) const {
  if (state_->plan.problem().b_preshuffled) state_->b.check(operands.b);
  Operands settled = operands;
  settled.alpha = operands.alpha.value_or(state_->alpha);
  settled.beta = operands.beta.value_or(operands.c != nullptr ? state_->beta : 0);
  state_->plan.run(settled, stream, workspace);
}

}  // namespace gemmloom
