#include "check/amd/instruction.hpp"

#include <cctype>
#include <initializer_list>

namespace gemmloom::check::amd {
namespace {

using detail::Target;
using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find_first_of(separators), text.size());
    if (length > 0) words.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

bool has(const Words& words, std::initializer_list<std::string_view> any) {
  return std::ranges::find_first_of(words, any) != words.end();
}

bool starts(std::string_view word, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return word.starts_with(prefix); });
}

int number(const std::string& word) {
  return static_cast<int>(std::strtol(word.c_str(), nullptr, 0));
}

/// "v3", "v3.h", "a[0:15]", "s[4:5]" or "vcc".
std::optional<Registers> registers_of(const std::string& word) {
  constexpr std::size_t file_size = 512;
  if (word == "vcc") return registers_of("s[106:107]");
  if (word == "vcc_lo") return registers_of("s106");
  if (word == "vcc_hi") return registers_of("s107");
  const std::size_t file = std::string_view("vas").find(word[0]);
  if (file == std::string_view::npos || (word[1] != '[' && std::isdigit(word[1]) == 0)) return {};
  const Words ends = split(word.substr(1), "[:]");
  const int base = static_cast<int>(file * file_size);
  return Registers{2 * (base + number(ends.front())) + (word.ends_with(".h") ? 1 : 0),
                   2 * (base + number(ends.back())) + (word.ends_with(".l") ? 1 : 2)};
}

/// From the parts of an opcode, such as ds, read2st64 and b32. It is 0 if none gives a width.
int bytes_moved(const Words& parts) {
  static const std::map<std::string_view, int> widths{
      {"b8", 1},    {"i8", 1},      {"u8", 1},       {"b16", 2},     {"i16", 2},
      {"u16", 2},   {"b32", 4},     {"b64", 8},      {"b96", 12},    {"b128", 16},
      {"dword", 4}, {"dwordx2", 8}, {"dwordx3", 12}, {"dwordx4", 16}};
  const bool twice = has(parts, {"read2", "read2st64", "write2", "write2st64", "2addr"});
  for (const std::string& part : parts) {
    if (widths.contains(part)) return widths.at(part) * (twice ? 2 : 1);
  }
  return 0;
}

int multiply_adds_of(std::string_view word) {
  if (starts(word, {"v_dot2", "v_dual_dot2", "v_pk_fma"})) return 2;
  return starts(word, {"v_fma", "v_dual_fma"}) ? 1 : 0;
}

void decode_wait(Instruction& wait, const Words& words, Target target) {
  const auto limit = [&](Queue queue, int count) {
    if (queue != Queue::scalar || count == 0) wait.limits[static_cast<std::size_t>(queue)] = count;
  };
  wait.kind = Kind::wait;
  const std::string& opcode = words[0];
  const int count = number(words.back());
  if (opcode == "s_waitcnt") {
    // A counter that is not printed is encoded as its largest value, and clang counts on that.
    limit(Queue::vector, 63);
    limit(Queue::lds, detail::is_cdna(target) ? 15 : 63);
    for (std::size_t i = 1; i + 1 < words.size(); i += 2) {
      if (words[i] == "vmcnt") limit(Queue::vector, number(words[i + 1]));
      if (words[i] != "lgkmcnt") continue;
      limit(Queue::lds, number(words[i + 1]));
      limit(Queue::scalar, number(words[i + 1]));
    }
  }
  if (opcode == "s_wait_loadcnt") limit(Queue::vector, count);
  if (opcode == "s_wait_kmcnt") limit(Queue::scalar, count);
  // A combined wait has its first counter in bits 8 to 13, and dscnt in bits 0 to 5.
  if (opcode == "s_wait_loadcnt_dscnt") limit(Queue::vector, count >> 8 & 63);
  if (opcode.ends_with("_dscnt")) limit(Queue::lds, count & 63);
}

/// Each of these two returns whether the first operand is a result.
bool decode_lds(Instruction& access, const Words& parts) {
  access.queue = Queue::lds;
  if (has(parts, {"permute", "bpermute", "swizzle"})) return true;  // between lanes, with no memory
  const bool reads = starts(parts[1], {"read", "load"});
  access.kind = reads ? Kind::lds_read : Kind::lds_write;
  access.lds_bytes = bytes_moved(parts);
  const bool writes = starts(parts[1], {"write"}) || parts[1] == "store";
  if (!(reads || writes) || access.lds_bytes == 0) access.kind = Kind::opaque;
  return reads;
}

bool decode_global(Instruction& access, const Words& parts, const Words& words, Target target) {
  if (has(parts, {"lds"}) || has(words, {"lds"})) {
    access.kind = Kind::copy_to_lds;
    access.queue = Queue::vector;
    access.lds_bytes = bytes_moved(parts);
    return false;
  }
  if (parts[1] == "load") access.kind = Kind::global_load;
  const bool returns = parts[1] == "load" ||
                       (parts[1] == "atomic" && has(words, {"glc", "sc0", "th:TH_ATOMIC_RETURN"}));
  // RDNA counts stores apart from loads. gfx12 counts a cache invalidation as a load.
  const bool counted = detail::is_cdna(target) ? parts[1] != "inv" : words[0] == "global_inv";
  if (returns || counted) access.queue = Queue::vector;
  return returns;
}

Kind kind_of(std::string_view opcode) {
  if (starts(opcode, {"v_mfma", "v_wmma"})) return Kind::matrix;
  if (opcode == "s_barrier" || opcode == "s_barrier_signal") return Kind::barrier;
  if (opcode == "s_barrier_wait") return Kind::barrier_end;
  if (opcode == "s_endpgm") return Kind::end;
  const bool opaque = starts(opcode, {"flat_", "image_", "tbuffer_", "s_barrier", "s_call",
                                      "s_swappc", "s_set_gpr_idx", "v_movrel", "s_movrel", "."});
  return opaque ? Kind::opaque : Kind::other;
}

}  // namespace

Instruction decode(std::string_view text, std::uint64_t address, Target target) {
  Instruction instruction{.address = address, .text = std::string(text)};
  const Words words = split(text, " \t,()|-");
  const std::string& opcode = words.at(0);
  const Words parts = split(opcode, "_");
  for (const std::string& word : words) {
    if (const auto registers = registers_of(word)) instruction.operands.push_back(*registers);
    instruction.multiply_adds += multiply_adds_of(word);
  }
  if (starts(opcode, {"s_cbranch_vcc", "v_div_fmas"})) {
    instruction.operands.push_back(*registers_of(detail::is_cdna(target) ? "vcc" : "vcc_lo"));
  }

  bool returns = false;
  if (starts(opcode, {"ds_"})) {
    returns = decode_lds(instruction, parts);
  } else if (starts(opcode, {"buffer_", "global_", "scratch_"})) {
    returns = decode_global(instruction, parts, words, target);
  } else if (starts(opcode, {"s_load", "s_buffer_load"})) {
    instruction.queue = Queue::scalar;
    returns = true;
  } else if (opcode.starts_with("s_wait") && opcode.ends_with("cnt")) {
    decode_wait(instruction, words, target);
  } else {
    instruction.kind = kind_of(opcode);
  }
  if (returns) {
    Registers& result = instruction.result = instruction.operands.at(0);
    instruction.operands.erase(instruction.operands.begin());
    if (has(parts, {"d16"}) && result.end - result.first == 2) {
      has(parts, {"hi"}) ? ++result.first : --result.end;
    }
    // gfx12 counts its global loads in order, but may write their registers in any order.
    const bool unordered = instruction.queue == Queue::scalar ||
                           (instruction.queue == Queue::vector && target == Target::gfx1201);
    if (unordered) instruction.operands.push_back(result);
  }
  return instruction;
}

std::string to_string(const Instruction& instruction) {
  return fmt::format("`{}` at {:X}", instruction.text, instruction.address);
}

}  // namespace gemmloom::check::amd
