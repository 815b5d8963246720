#include "problem/expression.hpp"

#include <charconv>

namespace gemmloom {
namespace {

using std::string_view;

constexpr std::size_t max_name_length = 64;
constexpr int max_depth = 32;

/// Those of kernel/epilogue/expression.hpp, with how many arguments each takes.
const std::map<string_view, std::size_t> functions{
    {"relu", 1}, {"gelu", 1}, {"gelu_tanh", 1}, {"silu", 1}, {"sigmoid", 1}, {"exp", 1},
    {"log", 1},  {"tanh", 1}, {"sqrt", 1},      {"abs", 1},  {"rsqrt", 1},   {"erf", 1},
    {"pow", 2},  {"min", 2},  {"max", 2},       {"clamp", 3}};
const std::vector<string_view> keywords{"acc", "gate", "up",    "and",  "or",
                                        "not", "true", "false", "float"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool in_name(char c) { return is_letter(c) || is_digit(c) || c == '_'; }

void check_name(const std::string& name, const std::vector<std::string>& all) {
  const auto reject = [&](string_view why) {
    refuse("the epilogue's tensor cannot be called '{}': {}", name.substr(0, max_name_length), why);
  };
  if (name.empty() || name.size() > max_name_length || !is_letter(name[0]) ||
      !std::ranges::all_of(name, in_name)) {
    reject(fmt::format("a name is a letter, then letters, digits or _, and at most {} in all",
                       max_name_length));
  }
  if (std::ranges::count(keywords, name) > 0) reject("expressions have another use for that name");
  if (std::ranges::count(all, name) > 1) reject("two tensors are");
}

/// An expression's text, a token at a time.
class Tokens {
 public:
  Tokens(string_view text, bool has_statements) : text_(text), has_statements_(has_statements) {
    advance();
  }

  /// Empty at the end.
  [[nodiscard]] string_view next() const { return next_; }
  [[nodiscard]] bool at_number() const {
    return at_ < text_.size() &&
           is_digit(text_[at_ + (text_[at_] == '.' && at_ + 1 < text_.size() ? 1 : 0)]);
  }
  [[nodiscard]] bool at(std::initializer_list<string_view> any) const {
    return std::ranges::count(any, next_) > 0;
  }

  [[nodiscard]] bool before_bracket() const {
    const std::size_t after = text_.find_first_not_of(spaces, at_ + next_.size());
    return after != string_view::npos && text_[after] == '(';
  }

  string_view take() {
    const string_view taken = next_;
    advance();
    return taken;
  }

  [[noreturn]] void reject(string_view why) const {
    refuse("in the expression '{}', at character {}: {}", text_, at_ + 1, why);
  }

 private:
  static constexpr string_view spaces = " \t\r\n";

  void advance() {
    at_ = std::min(text_.find_first_not_of(spaces, at_ + next_.size()), text_.size());
    const string_view rest = text_.substr(at_);
    next_ = rest.substr(0, rest.empty()                      ? 0
                           : at_number() || in_name(rest[0]) ? word_length(rest)
                                                             : sign_length(rest));
  }

  [[nodiscard]] std::size_t word_length(string_view rest) const {
    const string_view exponents = rest.starts_with("0x") || rest.starts_with("0X") ? "pP" : "eE";
    std::size_t length = 1;
    for (; length < rest.size(); ++length) {
      const char c = rest[length];
      const bool signs_exponent =
          (c == '+' || c == '-') && exponents.find(rest[length - 1]) != string_view::npos;
      if (!in_name(c) && !(at_number() && (c == '.' || signs_exponent))) break;
    }
    return length;
  }

  [[nodiscard]] std::size_t sign_length(string_view rest) const {
    const auto among = [&](std::initializer_list<string_view> pairs) {
      return std::ranges::count(pairs, rest.substr(0, 2)) > 0;
    };
    if (among({"//", "/*"})) reject("it cannot hold a comment");
    if (among({"<=", ">=", "==", "!=", "&&", "||"})) return 2;
    if (has_statements_ && (rest[0] == '=' || rest[0] == ';')) return 1;
    const bool foreign_pair = among({"::", "**", "++", "--", "<<", ">>"});
    if (!foreign_pair && string_view("+-*/(),?:<>!").find(rest[0]) != string_view::npos) return 1;
    reject(rest[0] < ' ' || rest[0] > '~'
               ? "only printable ASCII is allowed"
               : fmt::format("'{}' is not allowed: write one expression, of names, numbers, "
                             "( ) + - * /, comparisons, && || ! and ?:",
                             rest.substr(0, foreign_pair ? 2 : 1)));
  }

  string_view text_, next_;
  bool has_statements_;
  std::size_t at_ = 0;
};

/// Descends through C's precedence. Each rule gives the number of its last step.
class Parser {
 public:
  using Step = Expression::Step;

  Parser(const Epilogue& epilogue, bool gated)
      : epilogue_(epilogue), tokens_(epilogue.expression, !epilogue.outputs.empty()) {
    values_ = {{gated ? "gate" : "acc", {"sum"}}, {"row", {"row"}}, {"column", {"column"}}};
    if (gated) values_["up"] = {"up"};
    // A tensor may hide an index.
    for (std::size_t i = 0; i < epilogue.tensors.size(); ++i)
      values_[epilogue.tensors[i].name] = {"tensor", {}, static_cast<double>(i)};
  }

  std::vector<Step> steps() && {
    auto number = static_cast<double>(epilogue_.tensors.size());
    for (const Epilogue::Output& output : epilogue_.outputs) {
      expect(output.name, fmt::format("the next output, '{}',", output.name));
      expect("=", "a '='");
      define({"output", {choice()}, number++});
      expect(";", "a ';'");
    }
    choice();
    if (tokens_.at({")"})) tokens_.reject("this ')' closes nothing");
    expect("", "an operator");
    return std::move(steps_);
  }

 private:
  using Rule = int (Parser::*)();

  int define(Step step) {
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }
  int apply(string_view sign, std::vector<int> of) {
    const string_view plain = sign == "or"    ? "||"
                              : sign == "and" ? "&&"
                              : sign == "not" ? "!"
                                              : sign;
    return define({std::string(plain), std::move(of)});
  }

  void expect(string_view token, string_view what) {
    if (tokens_.at({token})) return static_cast<void>(tokens_.take());
    tokens_.reject(tokens_.at({","})
                       ? "a ',' only separates a function's arguments, and decimals follow a point"
                       : fmt::format("{} is missing", what));
  }

  int choice() {
    const int condition = either();
    if (!tokens_.at({"?"})) return condition;
    tokens_.take();
    const int then = choice();
    expect(":", "a ':'");
    const int otherwise = choice();
    return apply("?", {condition, then, otherwise});
  }

  int chain(std::initializer_list<string_view> signs, Rule operand) {
    int left = (this->*operand)();
    while (tokens_.at(signs)) {
      const string_view sign = tokens_.take();
      const int right = (this->*operand)();
      left = apply(sign, {left, right});
    }
    return left;
  }

  int either() { return chain({"||", "or"}, &Parser::both); }
  int both() { return chain({"&&", "and"}, &Parser::comparison); }

  /// C, Python and mathematics each read what is refused here in their own way.
  int comparison() {
    const std::initializer_list<string_view> signs{"<", "<=", ">", ">=", "==", "!="};
    if (tokens_.at({"!", "not"})) {
      const bool as_python = tokens_.at({"not"});
      const int negated = as_python ? unary() : sum();
      if (tokens_.at(signs) || tokens_.at({"+", "-", "*", "/"}))
        tokens_.reject("it is unclear what is negated: use brackets");
      return negated;
    }
    const int left = sum();
    if (!tokens_.at(signs)) return left;
    const string_view sign = tokens_.take();
    const int right = sum();
    if (tokens_.at(signs)) tokens_.reject("comparisons do not chain: write a < b && b < c");
    return apply(sign, {left, right});
  }

  int sum() { return chain({"+", "-"}, &Parser::product); }
  int product() { return chain({"*", "/"}, &Parser::unary); }

  int unary() {
    if (!tokens_.at({"+", "-", "!", "not"})) return primary();
    const string_view sign = tokens_.take();
    return apply(sign, {unary()});
  }

  int primary() {
    const string_view token = tokens_.next();
    if (tokens_.at_number()) return number();
    if (token == "(") return bracketed("a bracket", 1)[0];
    if (token.empty() || !in_name(token[0])) tokens_.reject("a value is missing");
    if (values_.contains(token) && !(functions.contains(token) && tokens_.before_bracket()))
      return define(values_.at(tokens_.take()));
    if (tokens_.at({"true", "false"}))
      return define({"number", {}, tokens_.take() == "true" ? 1.0 : 0.0});
    if (token == "float") return bracketed(tokens_.take(), 1)[0];
    if (!functions.contains(token)) {
      tokens_.reject(fmt::format("'{}' is not declared. Its values are: {}. Its functions are: {}",
                                 token, fmt::join(keys_of(values_), " "),
                                 fmt::join(keys_of(functions), " ")));
    }
    return apply(token, bracketed(tokens_.take(), functions.at(token)));
  }

  template <class Map>
  static std::vector<string_view> keys_of(const Map& map) {
    std::vector<string_view> keys;
    keys.reserve(map.size());
    for (const auto& entry : map) keys.push_back(entry.first);
    return keys;
  }

  std::vector<int> bracketed(string_view of, std::size_t count) {
    expect("(", fmt::format("the '(' of {}", of));
    if (++depth_ > max_depth) tokens_.reject(fmt::format("brackets can nest {} deep", max_depth));
    std::vector<int> list{choice()};
    for (std::size_t i = 1; i < count; ++i) {
      expect(",", fmt::format("an argument of {}", of));
      list.push_back(choice());
    }
    if (count > 1 && tokens_.at({","}))
      tokens_.reject(fmt::format("{} takes {} arguments", of, count));
    expect(")", "a ')'");
    --depth_;
    return list;
  }

  /// Every number is a float, however it is written.
  int number() {
    string_view digits = tokens_.next();
    const bool hex = digits.starts_with("0x") || digits.starts_with("0X");
    if (hex) digits.remove_prefix(2);
    if (digits.size() > 1 && !hex && digits[0] == '0' && is_digit(digits[1]))
      tokens_.reject("a leading 0 would make a number octal in C: leave it out");
    float value = 0;
    const auto [end, error] =
        std::from_chars(digits.begin(), digits.end(), value,
                        hex ? std::chars_format::hex : std::chars_format::general);
    const string_view suffix(end, digits.end());
    if (error == std::errc::result_out_of_range)
      tokens_.reject("this number is out of f32's range");
    const bool starts_well = !digits.empty() && (std::isxdigit(digits[0]) != 0 || digits[0] == '.');
    if (error != std::errc{} || !starts_well || !(suffix.empty() || suffix == "f" || suffix == "F"))
      tokens_.reject(fmt::format("'{}' is not a number", tokens_.next()));
    tokens_.take();
    return define({"number", {}, value});
  }

  const Epilogue& epilogue_;
  Tokens tokens_;
  std::map<string_view, Step> values_;
  std::vector<Step> steps_;
  int depth_ = 0;
};

std::string source_of(const Expression::Step& step) {
  const auto& [operation, of, number] = step;
  if (operation == "number") return fmt::format("{:a}", number);
  if (operation == "tensor") return fmt::format("elements[{}]", static_cast<int>(number));
  if (operation == "output")
    return fmt::format("elements[{}] = v{}.value", static_cast<int>(number), of[0]);
  if (of.empty()) return operation;
  if (functions.contains(operation))
    return fmt::format("expression::{}(v{})", operation, fmt::join(of, ", v"));
  if (of.size() == 1) return fmt::format("{}v{}", operation, of[0]);
  if (of.size() == 2) return fmt::format("v{} {} v{}", of[0], operation, of[1]);
  return fmt::format("v{} ? v{} : v{}", of[0], of[1], of[2]);
}

}  // namespace

Expression::Expression(const Epilogue& epilogue, bool gated) {
  if (epilogue.expression.empty()) {
    if (epilogue.tensors.empty() && epilogue.outputs.empty()) return;
    refuse("the epilogue has tensors, but no expression that could read them");
  }
  if (epilogue.expression.size() > max_expression_length)
    refuse("the expression has {} characters, and can have {}", epilogue.expression.size(),
           max_expression_length);
  std::vector<std::string> names;
  for (const Epilogue::Tensor& tensor : epilogue.tensors) names.push_back(tensor.name);
  for (const Epilogue::Output& output : epilogue.outputs) names.push_back(output.name);
  for (const std::string& name : names) check_name(name, names);
  steps_ = Parser(epilogue, gated).steps();
}

bool Expression::reads(std::string_view value) const {
  return std::ranges::count(steps_, value, &Step::operation) > 0;
}

std::string Expression::body() const {
  std::string text;
  for (std::size_t i = 0; i < steps_.size(); ++i)
    text += fmt::format("    const Real v{} = {};\n", i, source_of(steps_[i]));
  return fmt::format("{}    return v{}.value;\n", text, steps_.size() - 1);
}

Expression expression_of(const Problem& problem) {
  Epilogue epilogue{problem.expression};
  for (const NamedTensor& tensor : problem.tensors) {
    tensor.written ? epilogue.outputs.push_back({tensor.name, {}})
                   : epilogue.tensors.push_back({tensor.name, {}});
  }
  return {epilogue, problem.gate != Gate::none};
}

}  // namespace gemmloom
