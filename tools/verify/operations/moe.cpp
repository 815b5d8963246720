// An expert layer's fields, tensors, call and reference.
#include "verify/operations/given.hpp"
#include "verify/workbench.hpp"

namespace gemmloom::tools {
namespace {

/// An expert layer. Its parts are gate_up, down and the result.
struct Moe {
  enum Input : std::size_t { x, ids, weights };
  int64_t tokens, hidden, width, experts, top_k;
  std::optional<DType> input_format{};

  /// Each token has different experts, drawn evenly.
  [[nodiscard]] std::vector<std::int32_t> choices() const {
    std::vector<std::int32_t> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::vector<std::int32_t> all(tokens * top_k);
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int64_t place = i % top_k;
      std::swap(order[place], order[place + plain::scramble(i + 1) % (experts - place)]);
      all[i] = order[place];
    }
    return all;
  }

  static Experts layer(const Fixture& part, int set) {
    const Problem& problem = part.workload().problem;
    const ScaleGrid& grid = problem.b_scales;
    const auto k_down = [&](Role role) { return transposed(part.view(role, set)); };
    ConstView weights = part.view(Role::b, set);
    weights.data = part.operands(set).b;
    return {weights,
            {k_down(Role::b_scales),
             grid.block_k,
             grid.block_rows,
             0,
             0,
             k_down(Role::b_zero_points),
             {},
             k_down(Role::b_outer_scales)},
            part.view(Role::bias, set),
            problem.b_preshuffled};
  }

  void bind(Program& program, const Stage& stage, int set, Options options) const {
    const auto rows = [&](Input input, int64_t columns) {
      const View memory = stage.array(input, set);
      return ConstView{memory.data, memory.dtype, tokens, columns, columns, 1};
    };
    options.gate = stage.part(0).workload().problem.gate;
    options.activation = stage.part(0).workload().problem.activation;
    add_moe(program, rows(x, hidden), layer(stage.part(0), set), layer(stage.part(1), set),
            {rows(ids, top_k), rows(weights, top_k), input_format},
            stage.result().view(Role::d, set), options);
  }

  /// One expert's sums for a row of inputs, each of which may be off by its noise.
  static std::vector<Sum> multiply(const plain::Comparison& task, int64_t expert,
                                   const std::vector<Sum>& row) {
    constexpr int64_t stretch = 512;
    std::vector<Sum> sums(task.b.columns);
    jit::parallel_for((sums.size() + stretch - 1) / stretch, [&](std::size_t part) {
      const int64_t first = static_cast<int64_t>(part) * stretch;
      for (int64_t j = first; j < std::min(first + stretch, std::ssize(sums)); ++j) {
        double sum = 0;
        double variance = 0;
        for (int64_t k = 0; k < std::ssize(row); ++k) {
          const double weight = task.b_value(expert, j, k);
          sum += row[k].value * weight;
          variance += row[k].noise * weight * row[k].noise * weight;
        }
        sums[j] = {sum, std::sqrt(variance)};
      }
    });
    return sums;
  }

  [[nodiscard]] std::vector<Sum> row_of(const Stage& stage, int64_t token) const {
    const auto load = [&](Input input, int64_t at) {
      return matrix_of(stage.array(input)).load(at);
    };
    const DType dtype = stage.array(x).dtype;
    const double inner_unit = unit_of(input_format.value_or(dtype));
    std::vector<Sum> input(hidden);
    for (int64_t k = 0; k < hidden; ++k) {
      const double value = load(x, token * hidden + k);
      input[k] = {value, input_format ? inner_unit * std::abs(value) : 0};
    }
    plain::Comparison up = comparison_of(stage.part(0), Pass::random);
    const plain::Comparison down = comparison_of(stage.part(1), Pass::random);
    const double summing = up.tolerance.element / outlier / typical_sum(stage.part(0).workload());
    const int step = up.sums_per_element();

    std::vector<Sum> row(hidden);
    for (int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const auto expert = static_cast<int64_t>(load(ids, choice));
      const std::vector<Sum> sums = multiply(up, expert, input);
      std::vector<Sum> middle(width);
      for (int64_t j = 0; j < width; ++j) {
        const Sum& gate = sums[j * step];
        up.tolerance.typical = summing + gate.noise;
        const plain::Estimate value =
            plain::activated(up, {expert, 0, j}, gate.value, sums[j * step + step - 1].value);
        middle[j] = {value.value, value.typical + inner_unit * std::abs(value.value)};
      }
      const std::vector<Sum> results = multiply(down, expert, middle);
      const double weight = load(weights, choice);
      for (int64_t j = 0; j < hidden; ++j) {
        const plain::Estimate value = plain::argument_of(down, {expert, 0, j}, 0, results[j].value);
        const double noise =
            results[j].noise + value.slack / outlier + unit_of(dtype) * std::abs(value.value);
        row[j] = {row[j].value + weight * value.value, std::hypot(row[j].noise, weight * noise)};
      }
    }
    return row;
  }
};

}  // namespace

Operation parse_moe(const Fields& fields) {
  const std::string weights = "experts b_dtype b_block scale_dtype zero_points preshuffled bias";
  const Given given(fields, "tokens hidden width top_k input_format gate activation " + weights,
                    {{"gate", "halves"}, {"activation", "silu"}});
  Moe moe{given.size("tokens"), given.size("hidden"), given.size("width"), given.size("experts"),
          given.size("top_k")};
  if (moe.hidden == 0 || moe.width == 0) fail("hidden and width must be at least 1");
  if (moe.top_k > moe.experts)
    fail("top_k is {}, but there are {} experts", moe.top_k, moe.experts);
  const int64_t halves = parse_gate(word(given.fields, "gate", "")) == Gate::none ? 1 : 2;
  const Workload gate_up =
      given.product(1, halves * moe.width, moe.hidden, weights + " gate activation");
  std::string what = fmt::format("{} tokens of {}, top {} of {} experts of width {},", moe.tokens,
                                 moe.hidden, moe.top_k, moe.experts, moe.width);
  if (fields.contains("input_format")) {
    moe.input_format = parse_dtype(word(fields, "input_format", ""));
    if (gate_up.problem.b_preshuffled) fail("give input_format or preshuffled, not both");
    what += fmt::format(" {} inputs,", name_of(*moe.input_format));
  }

  Operation operation = named(given, what, gate_up.problem);
  const int64_t choices = moe.tokens * moe.top_k;
  operation.multiply_adds = static_cast<double>(choices) *
                            static_cast<double>(moe.hidden * moe.width) *
                            static_cast<double>(halves + 1);
  operation.parts = {gate_up, given.product(1, moe.hidden, moe.width, weights),
                     given.product(moe.tokens, moe.hidden, 0, "")};
  // The first sums are about 1, where an activation bends.
  operation.arrays = {{gate_up.problem.input, moe.tokens * moe.hidden, 1 / typical_sum(gate_up)},
                      {DType::int32, choices, 1, [=] { return moe.choices(); }},
                      {DType::f32, choices}};
  operation.bind = [=](Program& program, const Stage& stage, int set, Options options) {
    moe.bind(program, stage, set, std::move(options));
  };
  operation.reference = [=](const Stage& stage, int64_t token) { return moe.row_of(stage, token); };
  operation.run_length = moe.hidden;
  operation.exact_on_integers = false;
  return operation;
}

}  // namespace gemmloom::tools
