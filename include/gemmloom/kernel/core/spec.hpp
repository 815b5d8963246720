// The compile-time description of one GEMM kernel: its template argument.
//
// A kernel multiplies two operands of rows x K, `a` and `b`, and its tile has a's rows as rows and
// b's rows as columns. With `swap`, its `a` is the user's B and its tile is D transposed.
#pragma once

#include "gemmloom/kernel/core/coding.hpp"
#include "gemmloom/kernel/core/family.hpp"

namespace gemmloom::detail {

/// Which dimension of an operand is contiguous in memory.
enum class Major : u8 { k, mn };
enum class Side : u8 { a, b };

enum class PipelineKind : u8 {
  specialized,
  memory,
  compute,
  pingpong,
  async,
  direct_b,
  wave_groups,
  staggered
};

/// How a block GEMM orders a stage's reads and multiplies.
enum class Scheduler : u8 { intrawave, interwave };

/// Who sums the parts of a tile whose K is split.
enum class Reduction : u8 {
  none,
  cluster,    // the workgroups of one cluster, through shared memory
  workspace,  // the last workgroup to finish, through global memory
  launch,     // a second kernel
};

/// How results reach global memory: from registers, or through shared memory.
enum class Store : u8 { direct, staged, tma };

enum class Activation : u8 { none, relu, gelu, gelu_tanh, silu };

/// Which sizes are read from the device: see gemmloom::Grouping.
enum class Grouping : u8 {
  none,
  rows,
  masked,
  depth,
  blocks,  // of depth, in whole K tiles
};
/// Groups of blocks end at multiples of this.
constexpr int depth_block = 128;

/// How the elements of the user's A are found.
enum class Lookup : u8 {
  strided,
  gathered,  // a table gives each of its lines in memory
  folded,    // as the patches of images
};

// clang-format off
#define GEMMLOOM_SPEC(X) \
  X(Target, target, Target::sm_90a) \
  X(Type, input, Type::bf16) /* what the instruction multiplies; if those are codes, a's */ \
  X(Type, output, Type::bf16) \
  X(Major, a_major, Major::k) \
  X(Major, b_major, Major::k) \
  X(bool, swap, false) \
  X(bool, d_column_major, false) /* the user's D */ \
  X(bool, d_vectors, true) /* D's lines are whole, aligned vectors */ \
  X(bool, reads_c, false) \
  X(bool, has_bias, false) \
  X(bool, f32_bias, false) /* where the other addends are narrower */ \
  X(Activation, activation, Activation::none) \
  X(bool, has_residual, false) \
  X(bool, buffer_loads, false) /* AMD's, which check the edges but reach only 2 GiB */ \
  X(bool, whole_k_tiles, false) /* so those need not check the edge of K */ \
  X(PipelineKind, pipeline, PipelineKind::specialized) \
  X(bool, copies, false) /* from the pipeline's Needs, inside the kernel alone */ \
  X(Scheduler, scheduler, Scheduler::intrawave) \
  X(Instruction, instruction, Instruction::wgmma) \
  X(int, mma_rows, 16) X(int, mma_k, 0) /* an AMD instruction is rows x rows x k */ \
  X(int, tile_m, 0) X(int, tile_n, 0) X(int, tile_k, 0) \
  X(int, waves_m, 0) X(int, waves_n, 0) /* that share one tile */ \
  X(int, stages, 0) \
  X(bool, alternate, false) /* two consumers take tiles in turn */ \
  X(bool, by_waves, false) /* in wgmma's place, each wave multiplies by mma.sync */ \
  X(bool, preshuffled, false) /* b lies in the order of its fragments */ \
  X(int, cluster_m, 1) X(int, cluster_n, 1) /* neighbouring tiles that share their loads */ \
  X(int, cluster_k, 1) /* workgroups that share a tile */ \
  X(Reduction, reduction, Reduction::none) \
  X(Store, store, Store::tma) \
  X(int, store_buffers, 1) /* for each wave */ \
  X(Coding, a_coding, {}) X(Coding, b_coding, {}) \
  X(int, scale_k, 0) /* each aligned run of this much of K shares its scales */ \
  X(bool, promotes, false) /* each such run is summed apart, and then added in f32 */ \
  X(bool, integer_sums, false) /* they are stored as they are, where `output` says f32 */ \
  X(bool, lane_order, false) /* a's codes lie in the order in which wgmma's lanes decode them */ \
  X(Grouping, grouping, Grouping::none) \
  X(Lookup, lookup, Lookup::strided) \
  X(u8, fold_axes, 0) \
  X(u8, scatter_axes, 0) /* see ScatterParams */ \
  X(bool, listed, false) /* each workgroup has one of a list of products */ \
  X(Fusion, fusion, {})
// clang-format on

struct Spec {
  GEMMLOOM_FIELDS(GEMMLOOM_SPEC)

  constexpr Family family() const { return family_of(instruction); }
  constexpr Coding coding(Side side) const { return side == Side::a ? a_coding : b_coding; }
  /// The type of the side's elements in memory.
  constexpr Type stored(Side side) const { return coding(side).coded ? coding(side).type : input; }
  /// Whether lanes widen the side's codes before they multiply.
  constexpr bool decodes(Side side) const {
    return coding(side).coded && (!is_code(input) || (side == Side::a && widens_to_fp8()));
  }
  constexpr bool widens_to_fp8() const {
    return family().asynchronous && is_fp8(input) && a_coding.coded && bits_of(a_coding.type) == 4;
  }
  /// Whether wgmma cannot read a from a stage for itself.
  constexpr bool lanes_read_a() const {
    return decodes(Side::a) ||
           (family().asynchronous && input == Type::tf32 && a_major == Major::mn);
  }
  /// The type that the instruction takes on this side.
  constexpr Type multiplied(Side side) const { return decodes(side) ? input : stored(side); }
  constexpr bool stages_scales() const {
    return a_coding.stages_scales() || b_coding.stages_scales();
  }
  constexpr bool gated(Side side) const { return fusion.gated && (side == Side::a) == swap; }
  constexpr Side users_a() const { return swap ? Side::b : Side::a; }
  constexpr Side users_b() const { return swap ? Side::a : Side::b; }
  /// Whether a group's rows on this side end where its size says.
  constexpr bool ragged(Side side) const {
    return side == users_a() && (grouping == Grouping::rows || grouping == Grouping::masked);
  }
  constexpr Lookup lookup_of(Side side) const {
    return side == users_a() ? lookup : Lookup::strided;
  }
  /// Whether TMA loads this side. It needs a tensor map, and stops only at that tensor's edges.
  constexpr bool by_tma(Side side) const {
    return family().tma && lookup_of(side) == Lookup::strided && !listed;
  }
  constexpr bool all_by_tma() const { return by_tma(Side::a) && by_tma(Side::b); }
  /// Whether its kernel takes ExtendedParams.
  constexpr bool extended() const {
    return a_coding.scaling != Scaling::none || b_coding.scaling != Scaling::none ||
           a_coding.nested || b_coding.nested || fusion.any() || grouping != Grouping::none ||
           lookup != Lookup::strided || scatter_axes > 0;
  }
  /// A K tile's depth in units of memory.
  constexpr int stored_k(Side side) const { return tile_k / elements_per_unit(stored(side)); }

  constexpr int tile_rows(Side side) const { return side == Side::a ? tile_m : tile_n; }
  constexpr Major major(Side side) const { return side == Side::a ? a_major : b_major; }
  /// How many workgroups receive each of this side's tiles.
  constexpr int sharers(Side side) const { return side == Side::a ? cluster_n : cluster_m; }
  /// How many workgroups' loads fill each one's stages.
  constexpr int suppliers() const { return cluster_m + cluster_n - 1; }
  constexpr int cluster_size() const { return cluster_m * cluster_n * cluster_k; }
  constexpr int waves() const { return waves_m * waves_n; }
  constexpr int tile_threads() const { return waves() * wave_size(target); }
  constexpr int sums_per_lane() const { return tile_m * tile_n / tile_threads(); }
  constexpr int sum_bytes() const { return bytes_of(sum_type(input)); }
  /// Whether the epilogue needs registers for what it loads.
  constexpr bool has_addends() const {
    return reads_c || has_bias || has_residual || fusion.outputs > 0;
  }
  /// Whether D is contiguous down the tile's columns.
  constexpr bool stores_transposed() const { return swap != d_column_major; }

  constexpr bool operator==(const Spec&) const = default;
};

}  // namespace gemmloom::detail
