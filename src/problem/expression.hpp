// Reads a user's expression. None of its text reaches a compiler.
#pragma once

#include "problem/problem.hpp"

namespace gemmloom {

constexpr std::size_t max_expression_length = 1024;

class Expression {
 public:
  /// A sign, "?" or a function, of earlier steps. Or with none of those, a value: "number",
  /// "tensor" of that number, "sum", "up", "row" or "column". Or "output", which sets that number's
  /// tensor.
  struct Step {
    std::string operation;
    std::vector<int> of{};
    double number = 0;
  };

  /// Throws InvalidArgument unless the text is arithmetic, with one reading, on the names that it
  /// has.
  Expression(const Epilogue& epilogue, bool gated);

  /// The last gives the result. With no text, there are none.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] bool reads(std::string_view value) const;
  /// The body of a function of `sum`, `up`, `row`, `column`, and `elements[]` of the tensors. Each
  /// step is a statement, so that no text is too deep for a compiler.
  [[nodiscard]] std::string body() const;

 private:
  std::vector<Step> steps_;
};

Expression expression_of(const Problem& problem);

}  // namespace gemmloom
