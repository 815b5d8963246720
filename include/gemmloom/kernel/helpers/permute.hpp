// The kernel that copies a tensor into other strides.
#pragma once

#include "gemmloom/kernel/arch/lanes.hpp"
#include "gemmloom/kernel/arch/memory.hpp"
#include "gemmloom/kernel/core/helper_params.hpp"

namespace gemmloom::detail {

/// A lane loads a whole piece, then stores it. Where the two tensors' vectors cross, the piece is a
/// square that is transposed in registers, and a tile of lanes covers whole cache lines of both.
template <PermuteSpec S>
struct Permute : Helper<PermuteParams> {
  GEMMLOOM_INLINE static void run(const Params& params) {
    wait_for_earlier_grids();
    let_next_grid_start();
    const u64 step = static_cast<u64>(workgroup_count()) * threads;
    GEMMLOOM_NO_UNROLL
    for (u64 lane = static_cast<u64>(workgroup_index()) * threads + thread_index();
         lane < params.lanes; lane += step) {
      const Place place = place_of(params, lane);
      if (place.x < params.x.extent && place.y < params.y.extent) move(params, place);
    }
  }

 private:
  using Element = Unsigned<S.element_bytes>;
  static constexpr int piece_x = S.piece_x(), piece_y = S.piece_y();
  template <int Count>
  struct alignas(Count * sizeof(Element)) Run {
    Element at[Count];
  };
  using Piece = Run<piece_x>[piece_y];

  /// The pointers are those of X = Y = 0.
  struct Place {
    Global from, to;
    u32 x, y, y_step;
  };

  GEMMLOOM_INLINE static u32 take_digit(u32& number, const FastDivisor& base) {
    const u32 whole = number;
    number = base.quotient(whole);
    return whole - number * base.value;
  }

  GEMMLOOM_INLINE static Place place_of(const Params& params, u64 lane) {
    const u32 lanes_x = 1U << params.x.lane_bits, lanes_y = 1U << params.y.lane_bits;
    const u32 lane_x = static_cast<u32>(lane) & (lanes_x - 1);
    const u32 lane_y = static_cast<u32>(lane) >> params.x.lane_bits & (lanes_y - 1);
    u32 tile = static_cast<u32>(lane >> (params.x.lane_bits + params.y.lane_bits));
    constexpr bool rows_adjoin = S.reads == PermuteReads::along_y;
    Place place{params.from, params.to, 0, 0, rows_adjoin ? 1 : lanes_y};
    place.x = (take_digit(tile, params.x.tiles) * lanes_x + lane_x) * piece_x;
    place.y =
        take_digit(tile, params.y.tiles) * lanes_y * piece_y + lane_y * (rows_adjoin ? piece_y : 1);
    GEMMLOOM_NO_UNROLL
    for (int i = 0; i < params.outer_rank; ++i) {
      const u32 index = take_digit(tile, params.outer[i].extent);
      place.from = place.from + index * params.outer[i].from_stride;
      place.to = place.to + index * params.outer[i].to_stride;
    }
    return place;
  }

  /// Past an edge it reads the edge again, so that no load waits behind a branch.
  GEMMLOOM_INLINE static void read(const Params& params, const Place& place, Piece& piece) {
    const auto source = [&](u32 i, u32 j) {
      return place.from +
             (lesser(place.x + i, params.readable_x - 1) * params.x.from_stride +
              lesser(place.y + j * place.y_step, params.y.extent - 1) * params.y.from_stride);
    };
    if constexpr (S.reads == PermuteReads::along_x) {
      GEMMLOOM_UNROLL
      for (int j = 0; j < piece_y; ++j) piece[j] = load<Run<piece_x>>(source(0, j));
    } else {
      GEMMLOOM_UNROLL
      for (int i = 0; i < piece_x; ++i) {
        constexpr int per_load = S.reads == PermuteReads::along_y ? piece_y : 1;
        const bool padded = place.x + i >= params.readable_x;
        GEMMLOOM_UNROLL
        for (int j = 0; j < piece_y; j += per_load) {
          const auto run = load<Run<per_load>>(source(i, j));
          GEMMLOOM_UNROLL
          for (int k = 0; k < per_load; ++k)
            piece[j + k].at[i] = padded ? static_cast<Element>(params.padding) : run.at[k];
        }
      }
    }
  }

  GEMMLOOM_INLINE static void move(const Params& params, const Place& place) {
    Piece piece;
    if (place.x < params.readable_x) {
      read(params, place, piece);
    } else {
      GEMMLOOM_UNROLL
      for (int i = 0; i < piece_x * piece_y; ++i)
        piece[i / piece_x].at[i % piece_x] = static_cast<Element>(params.padding);
    }
    GEMMLOOM_UNROLL
    for (int j = 0; j < piece_y; ++j) {
      const u32 y = place.y + j * place.y_step;
      const Global to = place.to + (place.x * params.x.to_stride + y * params.y.to_stride);
      if (y < params.y.extent) store(to, piece[j]);
    }
  }
};

}  // namespace gemmloom::detail
