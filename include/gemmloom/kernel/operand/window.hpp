// One lane's view of an operand's current K tile in global memory. Positions are (row of the
// tile, unit of memory along K).
// Whatever lies past an edge, or past the work's end, is zero and costs no traffic.
#pragma once

#include "gemmloom/kernel/arch/buffer.hpp"
#include "gemmloom/kernel/core/params.hpp"
#include "gemmloom/kernel/core/work.hpp"

namespace gemmloom::detail {

/// A position in an operand that moves along K, and how far its edges are.
template <Spec S, Side Of>
class Corner {
 public:
  GEMMLOOM_INLINE Corner(const GemmParams& params, const Work& work, Coord in_tile)
      : view_(operand_of<Of>(params).view), to_up_(operand_of<Of>(params).to_up) {
    constexpr bool by_depth = S.grouping == Grouping::depth;
    const int origin = by_depth ? work.group_begin : 0;
    const Coord end{S.ragged(Of) ? work.group_end : operand_of<Of>(params).rows,
                    by_depth ? work.group_end : operand_of<Of>(params).k};
    const HalfRow from = HalfRow::of(S, Of, in_tile.row);
    const Coord at{work.first_row(S, Of) + from.row,
                   origin + work.k_begin * depth + in_tile.column};
    first_ = view_.at(work.group, at.row, at.column) + from.half * to_up_;
    left_ = {end.row - at.row, lesser(end.column, origin + work.k_end * depth) - at.column};
  }

  GEMMLOOM_INLINE void advance() {
    first_ = first_ + distance<i64>({0, depth});
    left_.column -= depth;
  }

 protected:
  static constexpr int depth = S.stored_k(Of);
  static constexpr bool k_major = S.major(Of) == Major::k;
  static constexpr int line(Coord at) { return k_major ? at.row : at.column; }
  static constexpr int along(Coord at) { return k_major ? at.column : at.row; }

  template <class Integer>
  GEMMLOOM_INLINE Integer distance(Coord step) const {
    const auto pitch = static_cast<Integer>(k_major ? view_.row_stride : view_.column_stride);
    return line(step) * pitch + along(step) * bytes_of(S.stored(Of));
  }

  LoopParams<MatrixView> view_;
  i64 to_up_;
  Global first_{};
  Coord left_{};
};

struct Source {
  Global at;
  bool inside;
};

/// Reads through pointers, which `Locator` finds and checks for each lane.
template <Spec S, class Locator>
class Pointing : public Locator {
 public:
  using Locator::Locator;

  template <class T>
  GEMMLOOM_INLINE T read(Coord step, bool wanted, Site site) const {
    const Source source = this->locate(step);
    // Beside a lookup, a plain load can keep NVRTC 12.8 and 13.0 inferring address spaces for ever.
    // Of a vector, ptxas may move a word at once, and so wait for it. Else it takes fewer
    // registers.
    if constexpr (S.lookup != Lookup::strided || (sizeof(T) == vector_bytes && !is_amd(S.target)))
      return load_if<T>(wanted && source.inside, source.at, site);
    return wanted && source.inside ? load<T>(source.at, site) : T{};
  }
  GEMMLOOM_INLINE void copy(Shared to, Coord step, Site site) const {
    const Source source = this->locate(step);
    copy_async(to, source.at, source.inside, site);
  }
};

template <Spec S, Side Of>
class StridedWindow : public Corner<S, Of> {
 public:
  using Corner<S, Of>::Corner;

  GEMMLOOM_INLINE Source locate(Coord step) const {
    // A lane's row and a step have no set bit in common, so their places in the halves add up.
    const HalfRow to = HalfRow::of(S, Of, step.row);
    return {this->first_ +
                (this->template distance<i64>({to.row, step.column}) + to.half * this->to_up_),
            to.row < this->left_.row && step.column < this->left_.column};
  }
};

/// The wave has a buffer that ends with the tile's last line, so no load needs a branch. A tile's
/// lines must lie within buffer_reach, and no closer together than they are long.
template <Spec S, Side Of>
class BufferWindow : public Corner<S, Of> {
  using Base = Corner<S, Of>;

 public:
  GEMMLOOM_INLINE BufferWindow(const GemmParams& params, const Work& work, Coord lane)
      : Base(params, work, {0, 0}), lane_(lane) {}

  template <class T>
  GEMMLOOM_INLINE T read(Coord step, bool wanted, Site site) const {
    return load<T>(buffer_, offset(lane_, step, 0, wanted), site);
  }
  /// A copy may be narrower than an element, and start at `byte` of it.
  GEMMLOOM_INLINE void copy(Shared wave_start, Coord lane, Coord step, u32 byte, Site site) const {
    copy_to_lanes<async_copy_bytes(S.target)>(wave_start, buffer_, offset(lane, step, byte, true),
                                              site);
  }

  /// Along lines the offsets move, and the buffer stays: that takes fewer instructions.
  GEMMLOOM_INLINE void advance() {
    passed_ += Base::depth * unit;
    if constexpr (!Base::k_major) buffer_.move(this->template distance<u32>({0, Base::depth}));
    if constexpr (!Base::k_major || S.whole_k_tiles) buffer_.resize(bytes());
  }
  /// Keeps the compiler from holding an offset for each load, where there are very many.
  GEMMLOOM_INLINE void forget_offsets() { settle(lane_.row); }

 private:
  static constexpr int most_lines = operand_tile(S, Of).lines;
  /// K is counted in bytes where it runs along lines.
  static constexpr int unit = Base::k_major ? bytes_of(S.stored(Of)) : 1;

  GEMMLOOM_INLINE u32 bytes_of_lines(int count) const {
    const int lines = lesser(greater(count, 0), most_lines);
    return this->template distance<u32>(Base::k_major ? Coord{lines, 0} : Coord{0, lines});
  }
  GEMMLOOM_INLINE u32 bytes() const {
    if constexpr (S.whole_k_tiles) return passed_ < this->left_.column * unit ? first_bytes_ : 0;
    return Base::k_major ? first_bytes_ : bytes_of_lines(this->left_.column - passed_);
  }
  GEMMLOOM_INLINE BufferOffset offset(Coord lane, Coord step, u32 byte, bool wanted) const {
    const int passed = Base::k_major ? passed_ : 0;
    const int room = Base::along(this->left_) - Base::along(lane) - Base::along(step);
    const bool inside = wanted && ((Base::k_major && S.whole_k_tiles) || passed < room * unit);
    const u32 first = inside ? this->template distance<u32>(lane) + byte : miss_;
    return {first + this->template distance<u32>(step), static_cast<u32>(passed)};
  }

  Coord lane_;
  int passed_ = 0;
  u32 first_bytes_ = wave_broadcast(bytes_of_lines(Base::line(this->left_)));
  Buffer buffer_{this->first_, bytes()};
  u32 miss_ = as_given(buffer_reach);
};

template <Spec S, Side Of>
using Window = Choose<S.buffer_loads, BufferWindow<S, Of>, Pointing<S, StridedWindow<S, Of>>>;

}  // namespace gemmloom::detail
