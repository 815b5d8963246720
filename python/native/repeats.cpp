#include "repeats.hpp"

#include <algorithm>
#include <bit>
#include <vector>

namespace gemmloom::python {

struct Signature::Entry {
  std::vector<std::int64_t> words;
  std::vector<std::string> texts;
  std::shared_ptr<const BoundPlan> bound;
};

void Signature::add(const ArraySet& arrays) {
  for (const ArraySet::Entry& entry : arrays) {
    const Array& array = entry.array;
    add(array.dimensions() << 16 | static_cast<int>(entry.role) << 8 |
        static_cast<int>(array.dtype));
    add(reinterpret_cast<std::intptr_t>(array.data));
    for (int i = 0; i < array.dimensions(); ++i) {
      add(array.shape[i]);
      add(array.strides[i]);
    }
  }
  add(arrays.b_preshuffled ? -2 : -1);  // no array starts so
  const auto add_blocks = [&](Role scale, const Blocks& blocks) {
    if (!arrays.has(scale)) return;
    words_.insert(words_.end(),
                  {blocks.rows, blocks.columns, blocks.row_offset, blocks.column_offset});
  };
  add_blocks(Role::a_scale, arrays.a_blocks);
  add_blocks(Role::b_scale, arrays.b_blocks);
  add_blocks(Role::d_scale, arrays.d_blocks);
}

/// Its hash is a word, so that calls which differ only in a text seldom share a slot.
void Signature::add(std::string_view text) {
  if (text.empty()) return;
  add(static_cast<std::int64_t>(std::hash<std::string_view>{}(text)));
  texts_.push_back(text);
}

void Signature::add(const Options& options) {
  add(std::bit_cast<std::int64_t>(options.alpha));
  add(std::bit_cast<std::int64_t>(double{options.beta}));
  std::int64_t choices = 0;
  for (const int choice :
       {static_cast<int>(options.precision), static_cast<int>(options.activation),
        static_cast<int>(options.gate), static_cast<int>(options.d_scales.rule),
        options.batch_invariant ? 1 : 0, options.config.empty() ? 1 : 0}) {
    choices = choices << 8 | choice;
  }
  add(choices);
  add(options.max_sms);
  add(options.emulator_limit);
  add(options.config);
  add(options.epilogue.expression);
  for (const Epilogue::Tensor& tensor : options.epilogue.tensors) add(tensor.name);
}

/// Each signature has one slot, and the latest call to want a slot takes it.
Signature::Entry& Signature::slot() const {
  constexpr int bits = 12;
  // Never destroyed: at exit, the driver may already be gone.
  static auto& entries = *new std::array<Entry, 1 << bits>;
  std::uint64_t hash = 0;
  for (const std::int64_t word : words_) hash = std::rotl(hash, 11) + word;
  return entries[(hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15 >> (64 - bits)];
}

std::shared_ptr<const BoundPlan> Signature::recall() const {
  const Entry& entry = slot();
  const bool same =
      std::ranges::equal(entry.words, words_) &&
      std::equal(entry.texts.begin(), entry.texts.end(), texts_.begin(), texts_.end());
  return same ? entry.bound : nullptr;
}

void Signature::remember(std::shared_ptr<const BoundPlan> bound) const {
  Entry& entry = slot();
  entry.words.assign(words_.begin(), words_.end());
  entry.texts.assign(texts_.begin(), texts_.end());
  entry.bound = std::move(bound);
}

}  // namespace gemmloom::python
