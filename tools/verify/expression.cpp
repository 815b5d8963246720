#include "verify/workbench.hpp"

#include <numeric>

#include "problem/expression.hpp"
#include "select/selector.hpp"

namespace gemmloom::tools {
namespace {

/// Multiplies each row of one matrix's arguments by 1, as a batch, and applies the expression.
class Evaluator {
 public:
  explicit Evaluator(const Fixture& fixture)
      : fixture_(fixture), multiply_(multiply_with(plan_of(fixture))) {
    std::vector<float> counting(fixture.workload().problem.m + 2);
    std::iota(counting.begin(), counting.end(), 0.0F);
    counting_ = fixture.device().allocate(counting.size() * sizeof(float));
    fixture.device().copy(counting_.get(), counting.data(), counting.size() * sizeof(float));
  }

  void run(const plain::Matrix& arguments, const plain::Matrix& values, int64_t matrix) const {
    Operands operands{.a = counting_.get() + sizeof(float),
                      .b = &arguments.at<float>(arguments.offset(matrix, 0, 0)),
                      .d = &values.at<float>(values.offset(matrix, 0, 0))};
    for (std::size_t i = 0; i < fixture_.workload().problem.tensors.size(); ++i) {
      const View tensor = fixture_.view(tensor_role(i));
      operands.tensors.at(i) = static_cast<const std::byte*>(tensor.data) +
                               matrix * tensor.batch_stride * element_bytes(tensor.dtype);
    }
    const Problem& problem = fixture_.workload().problem;
    if (expression_of(problem).reads("row"))
      operands.tensors.at(problem.tensors.size()) = counting_.get();
    multiply_(operands);
  }

  /// Rows of whole vectors need no copy.
  static int64_t padded(int64_t columns) { return (columns + 3) / 4 * 4; }

 private:
  static LaunchPlan plan_of(const Fixture& fixture) {
    const Problem& problem = fixture.workload().problem;
    const auto rows = [&](int64_t columns) {
      return View{nullptr, DType::f32, 1, columns, padded(columns), 1, problem.m, padded(columns)};
    };
    Options options{.gate = problem.gate == Gate::none ? Gate::none : Gate::interleaved,
                    .epilogue = {problem.expression}};
    for (const auto& [name, dtype, layout, written] : problem.tensors) {
      options.epilogue.tensors.push_back({name,
                                          {nullptr, dtype, 1, problem.d_columns(), 0,
                                           layout.column_stride, problem.m, layout.row_stride}});
    }
    if (expression_of(problem).reads("row"))  // here, each row is a matrix of its own
      options.epilogue.tensors.push_back({"row", {nullptr, DType::f32, 1, 1, 0, 0, problem.m, 1}});
    const View one{reinterpret_cast<void*>(sizeof(float)), DType::f32, 1, 1, 1, 1};
    const Problem one_term = describe(one, rows(problem.n), rows(problem.d_columns()), options);
    return {fixture.device(), one_term, choose_config(one_term, fixture.device().chip())};
  }

  const Fixture& fixture_;
  Memory counting_;  // from 0
  Multiply multiply_;
};

plain::Matrix dense_f32(void* first, const plain::Matrix& d, int64_t columns) {
  const int64_t pitch = Evaluator::padded(columns);
  const int64_t batch_stride = d.batch_stride == 0 ? 0 : d.rows * pitch;
  return {first, plain::Format::f32, d.batch, d.rows, columns, batch_stride, pitch, 1};
}

}  // namespace

Memory evaluate_expression(const Fixture& fixture, Workbench& workbench, plain::Comparison& task) {
  // The arguments as they are, and at each corner of what a right product may give.
  std::vector<std::array<double, 2>> pushes = {{0, 0}};
  if (task.tolerance.element > 0 || task.tolerance.relative > 0) {
    pushes.insert(pushes.end(), {{1, 1}, {-1, -1}});
    if (task.gate != plain::Pairing::none) pushes.insert(pushes.end(), {{1, -1}, {-1, 1}});
  }
  const int64_t matrices = fixture.workload().problem.matrix_d().batch;
  const auto elements = [&](const plain::Matrix& matrix) {
    return matrices * matrix.rows * matrix.row_stride;
  };
  plain::Comparison storing = task;
  storing.arguments = dense_f32(nullptr, task.d, task.b.columns);
  const Memory arguments =
      allocate_poisoned(fixture.device(), elements(storing.arguments) * sizeof(float));
  storing.arguments.first = arguments.get();

  task.evaluated = dense_f32(nullptr, task.d, task.d.columns);
  task.pushed_count = static_cast<plain::Index>(pushes.size()) - 1;
  task.pushed_step = elements(task.evaluated);
  Memory memory =
      allocate_poisoned(fixture.device(), pushes.size() * task.pushed_step * sizeof(float));
  task.evaluated.first = memory.get();
  task.a.columns = task.b.rows = 0;  // it has no more need of sums

  const Evaluator evaluator(fixture);
  plain::Matrix values = task.evaluated;
  for (const auto& [push, push_up] : pushes) {
    storing.push = push;
    storing.push_up = push_up;
    workbench.compare(storing);
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      evaluator.run(storing.arguments, values, matrix);
    }
    values.first = &values.at<float>(task.pushed_step);
  }
  return memory;
}

}  // namespace gemmloom::tools
