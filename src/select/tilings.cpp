
#include "select/family/family.hpp"
#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

using detail::Scheduler;

Spec with_lookup(Spec spec, const Problem& problem) {
  spec.grouping = static_cast<detail::Grouping>(problem.grouping);  // in the same order
  if (problem.has_groups_of_blocks()) spec.grouping = detail::Grouping::blocks;
  spec.listed = problem.listed;
  spec.lookup = problem.fold.present()      ? detail::Lookup::folded
                : problem.gathered_from > 0 ? detail::Lookup::gathered
                                            : detail::Lookup::strided;
  spec.fold_axes = static_cast<detail::u8>(problem.fold.axes.size());
  spec.scatter_axes = static_cast<detail::u8>(problem.scatter.size());
  if ((problem.has_ragged_rows() || spec.scatter_axes > 0) && spec.d_column_major)
    spec.d_vectors = false;
  return spec;
}

}  // namespace

void Tiler::start(PipelineKind pipeline) const {
  const bool sums_differently =
      pipeline == PipelineKind::specialized || pipeline == PipelineKind::wave_groups;
  if (request.batch_invariant && sums_differently && !request.pipeline) return;
  Spec spec{.target = chip.target,
            .d_column_major = problem.matrix_d().column_major(),
            .d_vectors = problem.matrix_d().has_whole_vectors(),
            .pipeline = pipeline,
            .preshuffled = request.preshuffle.value_or(false)};
  spec = with_lookup(with_epilogue(spec, problem), problem);
  const auto major = [&](Side side) {
    // A group starts anywhere, so vectors must not run across its start.
    if (spec.grouping == detail::Grouping::depth) return detail::Major::mn;
    if (spec.lookup_of(side) == detail::Lookup::folded)
      return problem.fold.transposed ? detail::Major::mn : detail::Major::k;
    if (side == spec.users_a() && (problem.grouping == Grouping::rows || problem.gathered_from > 0))
      return detail::Major::k;
    // An operand that wgmma cannot read is copied.
    const bool unreadable =
        pipeline == PipelineKind::specialized && spec.input == Type::tf32 && side == Side::b;
    const bool by_k =
        unreadable || spec.gated(side) || is_code(Factor(problem, spec.swap, side).type);
    return !by_k && kernel_operand(problem, spec.swap, side).column_major() ? detail::Major::mn
                                                                            : detail::Major::k;
  };
  choose(request.swap, {false, true}, [&](bool swap) {
    spec.swap = swap;
    spec = with_codings(spec, problem, request.decode_by_copy.value_or(false));
    if (passes_over_registers(spec)) return;
    spec.a_major = major(Side::a);
    spec.b_major = major(Side::b);
    spec.scheduler = request.scheduler.value_or(Scheduler::intrawave);
    rules_of(spec).propose(*this, spec);
  });
}

bool Tiler::passes_over_registers(const Spec& spec) const {
  if (spec.decodes(Side::a) || spec.decodes(Side::b) || request.decode_by_copy == true)
    return false;
  if (request.decode_by_copy) {
    reject({spec}, "this product's codes cannot be decoded in registers with these settings");
    return true;
  }
  Spec other = spec;
  other.swap = !spec.swap;
  return !request.swap && with_codings(other, problem, false).decodes(Side::a);
}

bool Tiler::with_tile(Spec& spec, std::array<int, 3> tile) const {
  spec.tile_m = tile[0];
  spec.tile_n = tile[1];
  spec.tile_k = tile[2];
  // Padding adds zeros, which turn a sum of -0 into +0: every tile must add as many.
  const auto padded = [&](int64_t depth) { return round_up(problem.k, depth); };
  if (request.batch_invariant && (!request.tile || request.every_launch) &&
      padded(spec.tile_k) != padded(128 * 8 / bits_of(spec.input))) {
    reject({spec}, "this tile pads K differently from the others");
    return false;
  }
  return true;
}

void Tiler::offer(Spec spec) const {
  if (request.mma && *request.mma != instruction_shape(spec)) {
    return reject(
        {spec},
        is_amd(spec.target)
            ? "the chip has no such mma for this type: `gemmloom configs` lists them"
            : "mma must be 64x(tile width)x(32 bytes) on wgmma, 16x8x(32 bytes) on mma.sync, "
              "or 1x1x1 for exact f32");
  }
  if (const char* reason = why_not_preshuffled(problem, spec)) return reject({spec}, reason);
  if (spec.integer_sums && (spec.input != Type::int8 || spec.promotes))
    return reject({spec},
                  "an int32 result needs a chip with int8 instructions, and not wave_groups");
  spec = with_output_scales(with_scale_runs(spec, problem), problem);
  spec.buffer_loads = suits_buffer_loads(problem, spec);
  spec.whole_k_tiles =
      spec.buffer_loads && problem.k % spec.tile_k == 0 && problem.grouping != Grouping::depth;
  visit(spec);
}

int64_t extent(const Problem& problem, const Spec& spec, Side side) {
  const int64_t rows = std::min(problem.m, 3 * typical_rows(problem));
  return std::max<int64_t>(side == spec.users_a() ? rows : problem.n, 1);
}

}  // namespace gemmloom
