// From accumulators to D. Each wave stores its own sums, a patch at a time, and waits for no other.
#pragma once

#include "gemmloom/kernel/arch/tma.hpp"
#include "gemmloom/kernel/arch/wgmma.hpp"
#include "gemmloom/kernel/epilogue/edges.hpp"

namespace gemmloom::detail {

/// A patch is one strip high and 128 bytes wide.
constexpr int patch_columns(const Spec& spec) { return 128 / bytes_of(spec.output); }

/// A patch in shared memory: its lines run as D's do.
constexpr TileLayout patch_tile(const Spec& spec) {
  const int size = bytes_of(spec.output);
  return spec.stores_transposed() ? TileLayout{patch_columns(spec), spec.mma_rows * size}
                                  : TileLayout{spec.mma_rows, patch_columns(spec) * size};
}

/// What a wave stores of one side: a gate halves what it multiplies.
constexpr int stored_per_wave(const Spec& spec, Side side) {
  return wave_rows(spec, side) / (spec.gated(side) ? 2 : 1);
}

constexpr int patches_per_wave(const Spec& spec) {
  return stored_per_wave(spec, Side::a) / spec.mma_rows *
         ceil_div(stored_per_wave(spec, Side::b), patch_columns(spec));
}

/// FP8 tiles that are an odd number of eights wide start and end in the middle of a vector of D.
constexpr bool stores_half_vectors(const Spec& spec) {
  return !spec.stores_transposed() &&
         stored_per_wave(spec, Side::b) * bytes_of(spec.output) % vector_bytes != 0;
}

constexpr int epilogue_bytes_per_wave(const Spec& spec) {
  return spec.store == Store::direct ? 0 : spec.store_buffers * patch_tile(spec).bytes();
}

/// Whether a tile's patches wait in their buffers, to be sent one by one during the next tile. TMA
/// keeps to one order, so the next tile's loads would wait behind a burst of stores.
constexpr bool defers_stores(const Spec& spec) {
  return spec.store == Store::tma && spec.pipeline == PipelineKind::specialized &&
         !spec.alternate && spec.store_buffers == patches_per_wave(spec);
}

constexpr const char* why_not_epilogue(const Spec& spec) {
  if (spec.store != Store::tma) return nullptr;
  if (!family_of(spec.target).tma) return "a TMA store needs an sm_90 chip";
  if (spec.listed) return "a list has no tensor maps for a TMA store";
  if (spec.scatter_axes > 0) return "a TMA store cannot scatter rows";
  if (!spec.d_vectors) return "a TMA store needs D's lines to be whole, aligned 16-byte vectors";
  if (stores_half_vectors(spec)) return "a TMA store needs tiles that are whole vectors wide";
  if (stored_per_wave(spec, Side::b) < patch_columns(spec)) {
    return "a TMA store needs 128 bytes of each row of D in one wave";
  }
  return nullptr;
}

template <Spec S>
class Epilogue {
  using Element = Stored<S.output>;
  static constexpr int size = sizeof(Element);
  static constexpr bool transposed = S.stores_transposed();
  static constexpr int patch_rows = S.mma_rows;
  static constexpr int full_width = patch_columns(S);
  static constexpr int strips = stored_per_wave(S, Side::a) / patch_rows;
  static constexpr int columns = stored_per_wave(S, Side::b);
  static constexpr int full_patches = columns / full_width;  // of a strip
  static constexpr int boxes = strips * full_patches;
  static constexpr bool defers = defers_stores(S);
  static constexpr bool ragged = S.ragged(S.users_a());
  // TMA would clip a deferred patch. But with no branch between patches, ptxas starts all their
  // loads at once, and spills.
  static constexpr bool skips_outside =
      !defers || ragged || S.reads_c || S.has_residual || S.fusion.expression;
  // As many loads of C in flight as the registers beside the sums allow.
  static constexpr bool roomy = S.sums_per_lane() * S.sum_bytes() <= (S.waves() > 8 ? 256 : 512);
  using Finisher = Finish<S, roomy ? 32 : 8>;

 public:
  /// `buffers` is this wave's own.
  GEMMLOOM_INLINE Epilogue(const ParamsOf<S>& params, Shared buffers)
      : params_(params), output_(params.output), map_(params.d_map), buffers_(buffers) {}

  GEMMLOOM_INLINE void prefetch() const {
    if constexpr (S.store == Store::tma) prefetch_map(map_);
  }

  template <class Sums>
  GEMMLOOM_INLINE void store(const Work& work, Sums& sums, const Edges<S>& edges) {
    static_assert(Sums::Layout::strip_rows == patch_rows);
    constexpr int last_width = columns % full_width;
    // The parts of a deep split go to matrices of their own.
    const int group =
        work.group + (S.reduction == Reduction::launch ? work.part * output_.batch : 0);
    send_rest();
    group_end_ = work.group_end;
    if constexpr (S.reads_c || S.has_residual || S.fusion.whole_inputs > 0)
      prefetch_addends(work, sums);
    if constexpr (defers) {
      if (elect_one()) wait_for_tensor_stores<0>();
      wave_sync();
    }
    GEMMLOOM_UNROLL
    for (int strip = 0; strip < strips; ++strip) {
      const Coord corner = corner_in_d(work, sums, strip);
      const auto* values = sums.values() + strip * Sums::strip_size;
      GEMMLOOM_UNROLL
      for (int patch = 0; patch < full_patches; ++patch) {
        store_patch<Sums, full_width>(values, edges, group, corner,
                                      {strip * patch_rows, patch * full_width});
      }
      if constexpr (last_width > 0) {
        store_patch<Sums, last_width>(values, edges, group, corner,
                                      {strip * patch_rows, full_patches * full_width});
      }
    }
    if constexpr (defers) {
      fence_async_proxy();
      wave_sync();
      deferred_ = {corner_in_d(work, sums, 0), group, 0};
    }
  }

  /// Sends the next deferred patch, if there is one.
  GEMMLOOM_INLINE void send_one() {
    if constexpr (defers) {
      if (deferred_.sent == boxes) return;
      const u32 strip = strips > 1 ? deferred_.sent / full_patches : 0;
      const u32 along = deferred_.sent++ - strip * full_patches;
      const Coord corner = deferred_.corner + Coord{static_cast<int>(strip * Wgmma::m),
                                                    static_cast<int>(along * full_width)};
      if ((!skips_outside || inside(corner)) && suits_tma(corner) && elect_one()) {
        send(buffer_of(strip, along), deferred_.group, corner);
        commit_tensor_stores();
      }
    }
  }

  GEMMLOOM_INLINE void flush() {
    send_rest();
    deferred_ = {{}, 0, boxes};  // so that the compiler sees that nothing is left
  }

  /// Shared memory must outlive the stores that read it.
  GEMMLOOM_INLINE void drain() {
    send_rest();
    if constexpr (S.store == Store::tma) {
      if (elect_one()) wait_for_tensor_stores<0>();
    }
  }

 private:
  GEMMLOOM_INLINE void send_rest() {
    GEMMLOOM_NO_UNROLL
    while (defers && deferred_.sent < boxes) send_one();
  }
  GEMMLOOM_INLINE void send(Shared buffer, int group, Coord corner) const {
    if constexpr (S.grouping == Grouping::rows) group = 0;  // D is one matrix
    const TensorPoint at = transposed ? TensorPoint{corner.row, corner.column, group}
                                      : TensorPoint{corner.column, corner.row, group};
    tensor_store(map_, at, buffer);
  }
  GEMMLOOM_INLINE Shared buffer_of(u32 strip, u32 along) const {
    return buffers_ + (strip * ceil_div(columns, full_width) + along) * patch_tile(S).bytes();
  }

  GEMMLOOM_INLINE Finisher finisher() const { return Finisher::of(params_, group_end_); }
  GEMMLOOM_INLINE bool inside(Coord at) const { return finisher().inside(at); }
  /// TMA clips a patch at D's edges, but not at a group's.
  GEMMLOOM_INLINE bool suits_tma(Coord corner) const {
    return !ragged || (S.swap ? corner.column + full_width : corner.row + patch_rows) <= group_end_;
  }

  template <class Sums>
  GEMMLOOM_INLINE static Coord corner_in_d(const Work& work, const Sums& sums, int strip) {
    const Coord in_tile = sums.strip_corner(strip);
    return Coord{work.first_row(S, Side::a), work.first_row(S, Side::b)} +
           Coord{HalfRow::of(S, Side::a, in_tile.row).row,
                 HalfRow::of(S, Side::b, in_tile.column).row};
  }

  /// Asks for every line of the wave's part of what is read, supposing that it lies as D does.
  template <class Sums>
  GEMMLOOM_INLINE void prefetch_addends(const Work& work, const Sums& sums) const {
    constexpr int per_line = 128 / bytes_of(addend_type(S));
    constexpr int strip_lines = transposed ? columns : patch_rows * ceil_div(columns, per_line);
    GEMMLOOM_NO_UNROLL
    for (int line = static_cast<int>(lane_index()); line < strips * strip_lines;
         line += wave_lanes) {
      const int i = line % strip_lines;
      const Coord at = transposed ? Coord{0, i} : Coord{i % patch_rows, i / patch_rows * per_line};
      finisher().prefetch(work.group, corner_in_d(work, sums, line / strip_lines) + at);
    }
    reconverge();
  }

  /// Takes one half's sums as far as the activation.
  template <class Layout, int Count>
  GEMMLOOM_INLINE void begin(Sum<S.output> (&results)[Count], const Sum<S.output>* sums,
                             const Edges<S>& edges, int group, Coord first, Coord in_wave,
                             int half) const {
    GEMMLOOM_UNROLL
    for (int i = 0; i < Count; ++i) results[i] = sums[i];
    edges.template scale<Layout>(results, in_wave, half);
    finisher().template begin<Layout>(results, group, first);
    edges.template add_bias<Layout>(results, in_wave, half);
  }

  template <class Sums, int Width>
  GEMMLOOM_INLINE void store_patch(const Sum<S.output>* strip, const Edges<S>& edges, int group,
                                   Coord corner, Coord in_wave) {
    using Layout = typename Sums::Layout;
    constexpr int count = patch_rows * Width / wave_lanes;
    corner.column += in_wave.column;
    if (skips_outside && !inside(corner)) return;

    const Coord first = corner + Layout::of_lane(lane_index());
    const Sum<S.output>* sums = strip + in_wave.column * patch_rows / wave_lanes;
    Sum<S.output> results[count];
    begin<Layout>(results, sums, edges, group, first, in_wave, 0);
    if constexpr (S.fusion.gated) {
      Sum<S.output> ups[count];
      begin<Layout>(ups, sums + (S.swap ? Sums::size : Sums::strip_size) / 2, edges, group, first,
                    in_wave, 1);
      finisher().template end<Layout>(results, ups, group, first);
    } else {
      finisher().template end<Layout>(results, results, group, first);
    }
    if constexpr (S.fusion.rule != ScaleRule::none || S.fusion.expression) reconverge();

    if constexpr (S.store == Store::direct) {
      store_from_registers<Layout>(results, group, first);
    } else {
      const Shared buffer = defers
                                ? buffer_of(in_wave.row / patch_rows, in_wave.column / full_width)
                                : acquire_buffer();
      stage<Layout, Width>(buffer, results);
      // A narrower patch would need a tensor map of its own.
      const bool by_tma = S.store == Store::tma && Width == full_width && suits_tma(corner);
      if (by_tma && defers) return;
      if constexpr (S.store == Store::tma && Width == full_width && !defers) fence_async_proxy();
      wave_sync();
      if (!by_tma) copy_out<Width>(buffer, group, corner);
      if constexpr (S.store == Store::tma && !defers) {
        if (elect_one()) {
          if (by_tma) send(buffer, group, corner);
          commit_tensor_stores();
        }
      }
    }
  }

  /// How many of a lane's consecutive sums are neighbours in a line of D, up to a vector.
  template <class Layout>
  static constexpr int contiguous_sums() {
    int count = 1;
    for (; count * size < vector_bytes; count *= 2) {
      const Coord next = Layout::of_register(count);
      if ((transposed ? next.row : next.column) != count) break;
    }
    return count;
  }

  template <class Layout, int Count>
  GEMMLOOM_INLINE void store_from_registers(const Sum<S.output> (&results)[Count], int group,
                                            Coord first) const {
    constexpr int run = S.d_vectors ? lesser(contiguous_sums<Layout>(), Count) : 1;
    const Global start = output_.d.at(group, first.row, first.column);
    // Where D has vectors its lines are contiguous, and steps along them are constants.
    const i64 row_stride = S.d_vectors && transposed ? size : output_.d.row_stride;
    const i64 column_stride = S.d_vectors && !transposed ? size : output_.d.column_stride;
    GEMMLOOM_UNROLL
    for (int i = 0; i < Count; i += run) {
      Vector<Element, run> piece;
      if constexpr (is_code(S.output)) {
        piece = bits_as<Vector<Element, run>>(encode_run<S.output, run>(results + i));
      } else {
        GEMMLOOM_UNROLL
        for (int j = 0; j < run; ++j) piece.at[j] = narrow<S.output>(results[i + j]);
      }
      const Coord at = Layout::of_register(i);
      if (inside(first + at))
        put(start + (at.row * row_stride + at.column * column_stride), first + at, piece);
    }
  }

  /// `to` is where the piece `at` lies, unless rows are scattered.
  template <class Piece>
  GEMMLOOM_INLINE void put(Global to, Coord at, const Piece& piece) const {
    if constexpr (S.scatter_axes > 0) {
      const int row = S.swap ? at.column : at.row;
      const int further = params_.scatter.template row_of<S.scatter_axes>(row) - row;
      to = to + further * (S.swap ? output_.d.column_stride : output_.d.row_stride);
    }
    detail::store(to, piece);
  }

  GEMMLOOM_INLINE Shared acquire_buffer() {
    if constexpr (S.store == Store::tma) {
      if (elect_one()) wait_for_tensor_stores<S.store_buffers - 1>();
    }
    wave_sync();
    turn_ = turn_ + 1 == S.store_buffers ? 0 : turn_ + 1;
    return buffer_of(0, turn_);
  }

  template <class Layout, int Width, int Count>
  GEMMLOOM_INLINE static void stage(Shared buffer, const Sum<S.output> (&results)[Count]) {
    constexpr TileLayout tile = patch_tile(S);
    if constexpr (Layout::has_fast_store(S)) {
      Layout::template fast_store<S.output, transposed, tile>(buffer, results, Width);
    } else {
      const Coord lane = Layout::of_lane(lane_index());
      const u32 start = transposed ? tile.offset(lane.column, lane.row * size)
                                   : tile.offset(lane.row, lane.column * size);
      constexpr int run = is_code(S.output) ? lesser(contiguous_sums<Layout>(), Count) : 1;
      GEMMLOOM_UNROLL
      for (int i = 0; i < Count; i += run) {
        const Coord at = Layout::of_register(i);
        const u32 offset = transposed ? tile.step(start, at.column, at.row * size)
                                      : tile.step(start, at.row, at.column * size);
        if constexpr (is_code(S.output)) {
          detail::store(buffer + offset, encode_run<S.output, run>(results + i));
        } else {
          detail::store(buffer + offset, narrow<S.output>(results[i]));
        }
      }
    }
  }

  /// Neighbouring lanes store neighbouring vectors, or elements where D has no vectors.
  template <int Width>
  GEMMLOOM_INLINE void copy_out(Shared buffer, int group, Coord corner) const {
    using Piece = Choose<S.d_vectors, Vector<u32, stores_half_vectors(S) ? 2 : 4>, Element>;
    constexpr TileLayout tile = patch_tile(S);
    constexpr u32 per_piece = sizeof(Piece) / size;
    constexpr u32 per_line = (transposed ? patch_rows : Width) / per_piece;
    constexpr u32 pieces = patch_rows * Width / per_piece;
    const Global first = output_.d.at(group, corner.row, corner.column);
    GEMMLOOM_UNROLL_4
    for (u32 pass = 0; pass < pieces; pass += wave_lanes) {
      const u32 piece = pass + lane_index();
      const int line = static_cast<int>(piece / per_line);
      const int along = static_cast<int>(piece % per_line * per_piece);
      const Coord at = transposed ? Coord{along, line} : Coord{line, along};
      if (pieces % wave_lanes != 0 && piece >= pieces) break;
      const auto value = load<Piece>(buffer + tile.offset(line, along * size));
      const Global to =
          first + (at.row * output_.d.row_stride + at.column * output_.d.column_stride);
      if (inside(corner + at)) put(to, corner + at, value);
    }
  }

  const ParamsOf<S>& params_;
  const OutputParams& output_;
  const TensorMap& map_;
  Shared buffers_;
  u32 turn_ = 0;
  int group_end_ = 0;
  struct {
    Coord corner;
    int group;
    u32 sent;
  } deferred_{{}, 0, boxes};
};

}  // namespace gemmloom::detail
