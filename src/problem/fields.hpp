// A product as text. One list of named fields serves as flags, as a sheet's columns, for
// recordings, and for the keys of tuning files.
#pragma once

#include "problem/problem.hpp"

namespace gemmloom {

/// Text by column name. Absent fields take their defaults; m, n and k have none.
using Fields = std::map<std::string, std::string, std::less<>>;

struct Field {
  enum Trait : unsigned {
    is_switch = 1,        // its flag takes no value
    in_every_result = 2,  // else results have it only if a row does
    of_operations = 4,    // no product has it
    recorded = 8,
    keyed = 16,     // it bears on which kernel is fastest
    key_only = 32,  // a key's summary of other fields, and no column
  };
  std::string column;
  unsigned traits = 0;
  std::string flag{}, help{};  // empty if only sheets have it
  /// Its text for a product, or nothing where it does not apply.
  std::function<std::string(const Problem&, const Limits&)> print{};
  std::string usual{};  // what a key means by leaving it out

  [[nodiscard]] bool is(unsigned trait) const { return (traits & trait) != 0; }
};

const std::vector<Field>& known_fields();
/// Those of the recorded fields that the product has.
Fields fields_of(const Problem& problem, const Limits& limits);

/// What a tuning file knows a product by. A field at its default is left out, so that a new one
/// changes no stored key. Pitches are not among them.
using ProductKey = std::map<std::string, std::string>;
ProductKey key_of(const Problem& problem, int max_sms);
/// Drops the defaults that a person spelt out. Throws an Error if no product can have this key.
ProductKey key_from(const ProductKey& written);

/// What one scale covers: "1x128" or "allxall".
std::string block_text(const ScaleGrid& grid);

/// How many elements past a 256-byte boundary each matrix starts.
struct Offsets {
  int64_t a = 0, b = 0, c = 0, d = 0, bias = 0, residual = 0;
};

/// A Problem, with the little more that it takes to run one.
struct Workload {
  Problem problem;
  double alpha = 1;
  double beta = 0;
  /// A matrix that `problem` calls unaligned is moved by one more element if need be.
  Offsets offsets{};
  /// C is D itself, so `problem.c` must equal `problem.d`.
  bool c_is_d = false;
  /// Likewise for the residual.
  bool residual_is_d = false;
  Limits limits{};
  /// The rows or the depth of each group. None reaches past the matrices.
  std::vector<std::int32_t> group_sizes{};

  /// Sets the offsets, and the problem's alignments to match.
  void place(const Offsets& starts);
};

/// Throws an Error that names the first bad field. It leaves out the groups' sizes.
Workload parse_product(const Fields& fields);

/// In lower case.
std::string word(const Fields& fields, std::string_view name, std::string_view otherwise);
/// Our name for a type that frameworks call otherwise, such as float16. Other text is only lowered.
std::string type_name(std::string_view text);
bool names_a_type(std::string_view text);

int64_t count(const Fields& fields, std::string_view name, int64_t otherwise);
bool is_on(const Fields& fields, std::string_view name, bool otherwise = false);

/// Fills in the strides of matrix `name`, whose leading dimension is the field `leading_name`.
/// `order` is r or c. If `shared`, one matrix serves the batch unless a field says otherwise.
View with_strides(View view, const Fields& fields, std::string_view name, char order,
                  std::string_view leading_name, bool shared);

/// None if the routing has a name.
std::optional<std::vector<int64_t>> listed_sizes(const Fields& fields);
Grouping grouping_in(const Fields& fields);
/// The number of groups or, with none, the batch.
int64_t batch_in(const Fields& fields);

/// Along a matrix's rows, and along K.
struct Sides {
  int64_t rows = 0, k = 0;
};
/// "1x128". A block may have "all", which gives 0.
Sides parse_sides(std::string_view text, std::string_view name, bool is_block);

/// A format, or a type alone. Other fields may override a format's scales.
Format parse_format(std::string_view name);

struct Formats {
  Format a, b, d;
};
Formats parse_formats(const Fields& fields);

/// Sets the scales of `options`, whose views have no data.
void parse_scales(const Fields& fields, const View& a, const View& b, const View& d,
                  Options& options);

}  // namespace gemmloom
