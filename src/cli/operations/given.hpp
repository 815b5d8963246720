// What every kind of operation needs to read its fields.
#pragma once

#include "cli/operation.hpp"
#include "operations/operations.hpp"

namespace gemmloom::cli {

/// The fields of one operation.
class Given {
 public:
  /// `taken` lists the columns that it has besides those of every operation.
  Given(Fields given, std::string_view taken, const Fields& defaults = {});

  [[nodiscard]] const std::string& text(const std::string& name) const;
  [[nodiscard]] std::int64_t size(const std::string& name) const {
    return size_of(text(name), name);
  }

  /// "3" or "3x1".
  [[nodiscard]] static TensorSizes sizes_of(std::string_view text, std::string_view name);
  static std::int64_t size_of(std::string_view text, std::string_view name);

  /// A product with these sizes, the fields `own`, and those of the operation that are `kept`.
  [[nodiscard]] Workload product(std::int64_t m, std::int64_t n, std::int64_t k,
                                 std::string_view kept, Fields own = {}) const;

  Fields fields;
};

/// Items may be apart by commas, semicolons or blanks.
std::vector<std::string> items_of(std::string text);

/// The most that rounding to `dtype` changes a number by, over its size.
double unit_of(DType dtype);

/// `what` is followed by the types and what is fused, as `like` has them.
Operation named(const Given& given, const std::string& what, Problem like);

}  // namespace gemmloom::cli
