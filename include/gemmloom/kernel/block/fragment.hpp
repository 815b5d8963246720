// Reads a matrix instruction's fragments, knowing only where the instruction wants each word.
#pragma once

#include "gemmloom/kernel/block/stage_layout.hpp"

namespace gemmloom::detail {

/// A fragment as it lies in memory: each word is the instruction's, or the codes that make one.
template <Spec S, Side Of>
struct StoredFragment {
  using Instruction = WaveInstruction<S>;
  static constexpr Type type = S.stored(Of);
  static constexpr int word_bytes =
      sizeof(typename Instruction::Word) * bits_of(type) / bits_of(S.multiplied(Of));
  using Word = Choose<S.decodes(Of), Unsigned<word_bytes>, typename Instruction::Word>;
  using Words = Choose<S.decodes(Of), Vector<Word, Instruction::words(Of)>,
                       typename Instruction::template Fragment<Of>>;

  // Positions here are (row, unit of memory along K).
  static constexpr Coord in_units(Coord at) {
    return {at.row, at.column / elements_per_unit(type)};
  }
  static constexpr Coord of_lane(u32 lane) { return in_units(Instruction::of_lane(Of, lane)); }
  static constexpr Coord corner(int index, int layer) {
    return in_units({index * S.mma_rows, layer * Instruction::k});
  }

  /// Builds a lane's. `source.read<T>(offset)` loads what lies `offset` on from the lane's first
  /// word. Where K is contiguous, it loads a word at a time.
  template <bool ContiguousK, class Source>
  GEMMLOOM_INLINE static Words gather(const Source& source) {
    constexpr int per_word = word_bytes / bytes_of(type);
    Words fragment;
    GEMMLOOM_UNROLL
    for (int word = 0; word < Instruction::words(Of); ++word) {
      const Coord at = in_units(Instruction::of_word(Of, word));
      if constexpr (ContiguousK) {
        fragment.at[word] = source.template read<Word>(at);
      } else {
        Vector<Stored<type>, per_word> units;
        GEMMLOOM_UNROLL
        for (int i = 0; i < per_word; ++i) {
          units.at[i] = source.template read<Stored<type>>(at + Coord{0, i});
        }
        fragment.at[word] = bits_as<Word>(units);
      }
    }
    return fragment;
  }

  /// The same, where rows are contiguous, and each two words are of neighbouring ones.
  template <class Source>
  GEMMLOOM_INLINE static Words gather_pairs(const Source& source) {
    Words fragment;
    GEMMLOOM_UNROLL
    for (int i = 0; i < Instruction::words(Of) / 2 * Instruction::k; ++i) {
      const int word = i / Instruction::k * 2, k = i % Instruction::k;
      const auto pair = source.template read<Vector<Stored<type>, 2>>(
          Instruction::of_word(Of, word) + Coord{0, k});
      fragment.at[word].at[k] = pair.at[0];
      fragment.at[word + 1].at[k] = pair.at[1];
    }
    return fragment;
  }
};

/// One operand's K tile in shared memory, as a source of fragments.
template <Spec S, Side Of>
struct SharedFragments {
  using Instruction = WaveInstruction<S>;
  using Fragment = StoredFragment<S, Of>;
  static constexpr TileLayout layout = stage_layout<S, Of>();
  static constexpr bool k_major = staged_major(S, Of) == Major::k;
  static constexpr int size = bytes_of(S.stored(Of));

  struct Words {
    Shared tile;
    u32 start;
    Coord step;
    Site site;

    template <class T>
    GEMMLOOM_INLINE T read(Coord offset) const {
      constexpr TileLayout in = layout;
      const Coord at = step + offset;
      return load<T>(tile + (k_major ? in.step(start, at.row, at.column * size)
                                     : in.step(start, at.column, at.row * size)),
                     site);
    }
  };

  Shared tile;

  /// Fragment `index` of the rows from `wave_row` on, in layer `layer`.
  GEMMLOOM_INLINE auto read(int wave_row, int index, int layer, Site site) const {
    constexpr TileLayout in = layout;
    const Coord step = Fragment::corner(index, layer);
    if constexpr (!S.decodes(Of) && Instruction::has_fast_read(S.major(Of))) {
      return Instruction::template fast_read<Of, in, S.major(Of)>(tile, wave_row, step, site);
    } else {
      const Coord first = Coord{wave_row, 0} + Fragment::of_lane(lane_index());
      const u32 start = k_major ? in.offset(first.row, first.column * size)
                                : in.offset(first.column, first.row * size);
      const Words source{tile, start, step, site};
      if constexpr (!k_major && S.instruction == detail::Instruction::fma) {
        return Fragment::gather_pairs(source);
      } else {
        return Fragment::template gather<k_major>(source);
      }
    }
  }
};

}  // namespace gemmloom::detail
