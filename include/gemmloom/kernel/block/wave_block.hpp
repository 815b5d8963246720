// The block GEMM on instructions that one wave issues from registers, with both schedulers.
#pragma once

#include "gemmloom/kernel/block/accumulator.hpp"
#include "gemmloom/kernel/block/fragment.hpp"
#include "gemmloom/kernel/block/interleave.hpp"
#include "gemmloom/kernel/block/lane_scales.hpp"

namespace gemmloom::detail {

/// The slices of K whose fragments a wave reads before it multiplies any.
constexpr int burst_slices(const Spec& spec) {
  return spec.scheduler == Scheduler::interwave ? ceil_div(k_slices(spec), 2) : 1;
}

constexpr const char* why_not_wave_block(const Spec& spec) {
  if (!has_instruction(spec)) return "the chip has no such matrix instruction for this type";
  if (!is_power_of_two(spec.tile_m) || !is_power_of_two(spec.tile_n) ||
      !is_power_of_two(spec.tile_k) || !is_power_of_two(spec.waves())) {
    return "tile sides and wave counts must be powers of two, except on wgmma";
  }
  if (lesser(wave_rows(spec, Side::a), wave_rows(spec, Side::b)) < spec.mma_rows) {
    return "each wave needs at least 16 x 16 of the tile, or 32 x 32 for an instruction that size";
  }
  if (k_slices(spec) < (spec.instruction == Instruction::mfma ? 1 : 2) || spec.tile_k < 8)
    return "a K tile must be at least two instructions deep, or one MFMA fragment";
  const bool by_lanes = spec.a_coding.scaling == Scaling::instruction ||
                        spec.b_coding.scaling == Scaling::instruction;
  if (spec.promotes && spec.stages_scales() && !by_lanes && spec.scale_k < fragment_k(spec))
    return "this instruction is deeper than a block of scales";
  return nullptr;
}

template <Spec S, Needs N>
class WaveBlock {
  using Instruction = WaveInstruction<S>;
  static constexpr int strips = wave_rows(S, Side::a) / Instruction::m;
  static constexpr int panels = wave_rows(S, Side::b) / Instruction::n;
  static constexpr int slices = k_slices(S);

  struct Slice {
    typename Instruction::template Fragment<Side::a> a[strips];
    typename Instruction::template Fragment<Side::b> b[panels];
  };
  struct Scales {
    LaneScales<S, Side::a> a;
    LaneScales<S, Side::b> b;
  };
  struct Nothing {
    GEMMLOOM_INLINE void operator()() const {}
  };

 public:
  using Sums = Accumulator<Sum<S.input>, typename Instruction::Sums, strips, Instruction::m,
                           wave_rows(S, Side::b)>;
  /// A whole K tile in registers.
  struct Fragments {
    Slice at[slices];
    Scales scales;
  };

  GEMMLOOM_INLINE explicit WaveBlock(u32 wave)
      : wave_(wave),
        corner_{static_cast<int>(wave / S.waves_n) * wave_rows(S, Side::a),
                static_cast<int>(wave % S.waves_n) * wave_rows(S, Side::b)} {}

  GEMMLOOM_INLINE Coord corner() const { return corner_; }

  GEMMLOOM_INLINE Sums start(const Work& /*work*/) const {
    Sums sums(corner_, wave_);
    sums.fill(0);
    return sums;
  }

  GEMMLOOM_INLINE Fragments load(Stage stage, Site site = Site::here()) const {
    Fragments fragments;
    fragments.scales = load_scales(stage.a, site);
    GEMMLOOM_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      fragments.at[slice] =
          load_slice(stage.a, SharedFragments<S, Side::b>{stage.b}, fragments.scales, slice, site);
    }
    return fragments;
  }

  /// Ends a step of the pipeline: nothing is scheduled across the end of its multiplies.
  GEMMLOOM_INLINE void multiply(Sums& sums, const Fragments& fragments,
                                Site site = Site::here()) const {
    GEMMLOOM_UNROLL
    for (int slice = 0; slice < slices; ++slice)
      multiply_slice(sums, fragments.at[slice], fragments.scales, slice, site);
    interleave<S, N>();
    sched_fence();
  }

  /// Reads and multiplies a stage in the scheduler's order. Calls `release` after the last read.
  template <class Release = Nothing>
  GEMMLOOM_INLINE void consume(Sums& sums, Stage stage, Release release = {},
                               Site site = Site::here()) const {
    consume_with(sums, stage.a, SharedFragments<S, Side::b>{stage.b}, release, site);
  }

  /// The same, with b's fragments from any source.
  template <class BSource, class Release = Nothing>
  GEMMLOOM_INLINE void consume_with(Sums& sums, Shared a, const BSource& b, Release release = {},
                                    Site site = Site::here()) const {
    // Intrawave leaves each wave to overlap its own reads and multiplies, slice by slice. Interwave
    // has the waves read half a stage, meet, and multiply together while other workgroups load.
    constexpr bool interwave = S.scheduler == Scheduler::interwave;
    constexpr int burst = burst_slices(S);
    const Scales scales = load_scales(a, site);
    GEMMLOOM_UNROLL
    for (int first = 0; first < slices; first += burst) {
      Slice held[burst];
      GEMMLOOM_UNROLL
      for (int i = 0; i < burst; ++i) held[i] = load_slice(a, b, scales, first + i, site);
      if (first + burst == slices) {
        release();
      } else if constexpr (interwave) {
        pacing_sync();
      }
      set_priority<true>();
      GEMMLOOM_UNROLL
      for (int i = 0; i < burst; ++i) multiply_slice(sums, held[i], scales, first + i, site);
      set_priority<false>();
    }
    sched_fence();
  }

 private:
  template <bool Raised>
  GEMMLOOM_INLINE static void set_priority() {
    if constexpr (S.scheduler == Scheduler::interwave) {
      sched_fence();
      set_wave_priority<Raised>();
      sched_fence();
    }
  }

  GEMMLOOM_INLINE Scales load_scales(Shared a, Site site) const {
    return {LaneScales<S, Side::a>::read(a, corner_.row, site),
            LaneScales<S, Side::b>::read(a, corner_.column, site)};
  }

  template <class BSource>
  GEMMLOOM_INLINE Slice load_slice(Shared a, const BSource& b, const Scales& scales, int slice,
                                   Site site) const {
    Slice loaded;
    GEMMLOOM_UNROLL
    for (int i = 0; i < strips; ++i) {
      loaded.a[i] = decode<Side::a>(
          SharedFragments<S, Side::a>{a}.read(corner_.row, i, slice, site), scales.a, i, slice);
    }
    GEMMLOOM_UNROLL
    for (int i = 0; i < panels; ++i) {
      loaded.b[i] = decode<Side::b>(b.read(corner_.column, i, slice, site), scales.b, i, slice);
    }
    return loaded;
  }

  template <Side Of, class StoredWords>
  GEMMLOOM_INLINE static auto decode(const StoredWords& stored, const LaneScales<S, Of>& scales,
                                     int index, int slice) {
    using Word = typename Instruction::Word;
    typename Instruction::template Fragment<Of> fragment;
    GEMMLOOM_UNROLL
    for (int i = 0; i < Instruction::words(Of); ++i) {
      if constexpr (S.decodes(Of)) {
        using Decode = Decoder<S, Of>;
        const auto entry =
            scales.entry(index * S.mma_rows + Instruction::of_word(Of, i).row, slice);
        constexpr int pairs = sizeof(Word) / sizeof(u32);
        Vector<u32, pairs> word;
        GEMMLOOM_UNROLL
        for (int pair = 0; pair < pairs; ++pair) {
          const auto codes = static_cast<u32>(stored.at[i] >> 2 * pair * bits_of(S.stored(Of)));
          word.at[pair] = Decode::pair(Decode::spread(codes), 0, entry);
        }
        fragment.at[i] = bits_as<Word>(word);
      } else {
        fragment.at[i] = Instruction::decode(stored.at[i]);
      }
    }
    return fragment;
  }

  /// Adds the product of the slice's fragments at `at`, which counts rows and columns.
  GEMMLOOM_INLINE static void issue(Sum<S.input>* sums, const Slice& held, Coord at,
                                    const Scales& scales, int slice, Site site) {
    const auto& a = held.a[at.row / Instruction::m];
    const auto& b = held.b[at.column / Instruction::n];
    if constexpr (!uses_scaled_mfma(S)) {
      Instruction::multiply(sums, a, b, site);
    } else if constexpr (S.promotes) {
      Instruction::multiply(sums, a, b, unit_scale, unit_scale, site);
    } else {
      Instruction::multiply(sums, a, b, scales.a.entry(at.row, slice).at[0],
                            scales.b.entry(at.column, slice).at[0], site);
    }
  }

  GEMMLOOM_INLINE static void multiply_slice(Sums& sums, const Slice& held, const Scales& scales,
                                             int slice, Site site) {
    constexpr int per_instruction = Sums::strip_size / panels;
    GEMMLOOM_UNROLL
    for (int strip = 0; strip < strips; ++strip) {
      GEMMLOOM_UNROLL
      for (int panel = 0; panel < panels; ++panel) {
        auto* totals = sums.in_flight() + (strip * panels + panel) * per_instruction;
        const Coord corner{strip * Instruction::m, panel * Instruction::n};
        if constexpr (S.promotes) {
          // Each instruction's sums are a run of their own, which takes no more registers.
          float part[per_instruction] = {};
          issue(part, held, corner, scales, slice, site);
          GEMMLOOM_UNROLL
          for (int i = 0; i < per_instruction; ++i) {
            const Coord at = corner + Sums::Layout::of_register(i);
            totals[i] = promote<S>(totals[i], part[i], scales.a.factor(at.row, slice),
                                   scales.b.factor(at.column, slice));
          }
        } else {
          issue(totals, held, corner, scales, slice, site);
        }
      }
    }
    // With no matrix unit there is little to overlap, and reading further ahead only spills.
    if constexpr (is_amd(S.target) && !has_amd_matrix_unit(S)) {
      GEMMLOOM_UNROLL
      for (auto& sum : sums.in_flight()) settle(sum);
      sched_fence();
    }
  }

  u32 wave_;
  Coord corner_;
};

}  // namespace gemmloom::detail
