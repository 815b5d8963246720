// An einsum, a convolution, an expert layer or a list, as the commands run it.
#pragma once

#include "plan/program.hpp"
#include "verify/verify.hpp"

namespace gemmloom::tools {

/// A dense input that is no matrix of a product.
struct Array {
  DType dtype = DType::bf16;
  int64_t count = 0;
  /// Of its random values.
  double spread = 1;
  /// If set, it holds these instead.
  std::function<std::vector<std::int32_t>()> indices{};
};

/// One element of the reference, before alpha and the addends.
struct Sum {
  double value = 0;
  /// The root mean square error that rounding the values between launches may add.
  double noise = 0;
};

class Stage;

struct Operation {
  /// As it was given, with its name and its defaults.
  Fields fields;
  std::string summary, arithmetic;
  double multiply_adds = 0;

  /// Products whose fixtures hold its matrices. The last one's D is the result.
  std::vector<Workload> parts;
  std::vector<Array> arrays{};
  /// `options` has the configuration, the limits and the precision.
  std::function<void(Program&, const Stage&, int set, Options options)> bind{};

  /// Run number `run` of the result's elements, which count along rows. The stage is in host
  /// memory. With no reference, each part is a result, and is verified as a product.
  std::function<std::vector<Sum>(const Stage&, int64_t run)> reference{};
  int64_t run_length = 1;
  /// The K of the product that gives an element.
  int64_t terms = 0;
  bool exact_on_integers = true;

  [[nodiscard]] double bytes() const;
};

/// Null if the fields describe a product. Throws an Error that names the first bad field.
std::shared_ptr<const Operation> parse_operation(const Fields& fields);

/// An operation's tensors in a device's memory, with poison all around them.
class Stage {
 public:
  Stage(Device& device, const Operation& operation, int sets = 1);

  [[nodiscard]] Device& device() const { return parts_.back().device(); }
  [[nodiscard]] const Fixture& part(std::size_t index) const { return parts_.at(index); }
  [[nodiscard]] const Fixture& result() const { return parts_.back(); }
  /// As one row.
  [[nodiscard]] View array(std::size_t index, int set = 0) const;

  [[nodiscard]] Program bind(int set, const std::string& request, const Limits& limits) const;
  /// Fills every set's inputs for `pass`, and its results with poison.
  void prepare(Pass pass) const;
  /// `call` is bound to the first set.
  [[nodiscard]] Verdict verify(const Program& call, Reference reference) const;

 private:
  [[nodiscard]] Verdict judge(Pass pass, Reference reference) const;
  [[nodiscard]] Stage on_host() const;

  const Operation* operation_;
  std::vector<Fixture> parts_;
  std::vector<Memory> arrays_;
};

/// What an operation would run on a chip. Finding out compiles and allocates nothing.
Program rehearse(const Operation& operation, const Chip& chip, const std::string& request,
                 const Limits& limits);

}  // namespace gemmloom::tools
