#include "select/candidates.hpp"

#include "select/pipelines.hpp"

namespace gemmloom {
namespace {

using detail::Store;
using Pair = std::array<int, 2>;

/// Whether a lane has fewer than so many registers beside its tiles'.
bool lacks_registers(const Spec& spec, int others) {
  const detail::Needs needs = needs_of(spec);
  return tile_registers(spec, needs) + others > available_registers(spec, needs);
}

/// With reduction=workspace, such a kernel ran a quarter slower on an H100, even unsplit. One
/// whose slices leave it no spare register spills, and in f64 smaller tiles are no faster for it.
bool deals_slowly(const Spec& spec) {
  if (spec.family().asynchronous)
    return spec.promotes && spec.stages_scales() && spec.waves() == 12;
  const detail::Needs needs = needs_of(spec);
  if (is_amd(spec.target)) return needs.held_slices > 0 && lacks_registers(spec, 48);
  if (needs.staged_tiles > 0) return lacks_registers(spec, 104);
  if (spec.input == Type::f64 && needs.held_slices > 1) return true;
  return needs.held_slices > 0 && lacks_registers(spec, 72);
}

/// mma.sync's fragments of tf32 are rounded in registers of their own.
const char* why_not_rounding(const Spec& spec) {
  const bool rounds = spec.input == Type::tf32 && spec.instruction == Instruction::mma;
  return rounds && lacks_registers(spec, 64) ? "this tile leaves no registers to round to tf32"
                                             : nullptr;
}

/// The selector cannot ask a user's pipeline what it needs. So where the one that it stands in for
/// holds slices of what it has staged, there is room for a whole K tile from each buffer.
const char* why_not_whole_tiles(const Spec& spec) {
  detail::Needs needs = needs_of(spec);
  if (needs.held_slices == 0 || needs.copies) return nullptr;
  needs.held_slices = 0;
  needs.fragment_tiles = needs.buffers;
  return why_not_registers(spec, needs);
}

/// Fixes the remaining fields one step at a time; each step calls the next for each choice.
class Enumerator {
 public:
  const Problem& problem;
  const Chip& chip;
  const Request& request;
  const Take& take;
  const Reject& reject;
  const Promising& promising;

  void clusters(Spec spec) {
    choose(request.cluster, {Pair{1, 1}, Pair{2, 1}, Pair{1, 2}}, [&](Pair cluster) {
      spec.cluster_m = cluster[0];
      spec.cluster_n = cluster[1];
      const bool lacks_partner =
          (cluster[0] > 1 && extent(problem, spec, Side::a) <= spec.tile_m) ||
          (cluster[1] > 1 && extent(problem, spec, Side::b) <= spec.tile_n);
      const bool unable = !spec.family().clusters && cluster != Pair{1, 1};
      if (!request.cluster && (lacks_partner || unable)) return;
      Config config{.spec = spec,
                    .launches = request.launches.value_or(0),
                    .sms = request.sms.value_or(0),
                    .decode_by_copy = request.decode_by_copy.value_or(false),
                    .source = request.source.value_or("")};
      // The reduction decides what the kernel stores, so a TMA store cannot be judged yet.
      if (settle_memory(config, request.store == Store::tma ? Store::staged
                                                            : request.store.value_or(by_lanes())))
        splits(config);
    });
  }

 private:
  /// AMD's sums lie in runs that can be stored as they are, and its LDS is small.
  [[nodiscard]] Store by_lanes() const {
    return is_amd(chip.target) ? Store::direct : Store::staged;
  }

  bool refused(const Config& config, const char* reason) {
    if (reason != nullptr) reject(config, reason);
    return reason != nullptr;
  }

  /// Only ways to split K that fill idle SMs are proposed.
  void splits(const Config& whole) {
    const int split_k = request.split_k.value_or(1);
    const int stream_k = request.stream_k.value_or(0);
    if (split_k > 1 && stream_k > 0) {
      refused(whole, "split_k and stream_k exclude each other");
      return;
    }
    const Partition unsplit(problem, chip, whole, TileCount::expected);
    const Reduction asked = request.reduction.value_or(Reduction::none);
    const bool unasked = asked == Reduction::none && split_k == 1 && stream_k == 0;
    const auto propose = [&](Reduction reduction, int64_t parts, int streamed) {
      if (request.reduction.value_or(reduction) != reduction) return;
      if (unasked && reduction == Reduction::workspace && deals_slowly(whole.spec)) return;
      Config config = whole;
      config.spec.reduction = reduction;
      config.split_k = static_cast<int>(parts);
      config.stream_k = streamed;
      finish(config);
    };
    const auto propose_split = [&](int64_t parts) {
      for (const Reduction reduction :
           {Reduction::cluster, Reduction::workspace, Reduction::launch}) {
        propose(reduction, parts, 0);
      }
    };
    if (split_k > 1) {
      refused(whole, request.reduction == Reduction::none ? "split_k needs a reduction" : nullptr);
      return propose_split(split_k);
    }
    if (stream_k > 0) {
      refused(whole, request.reduction && asked != Reduction::workspace
                         ? "stream_k needs reduction=workspace"
                         : nullptr);
      return propose(Reduction::workspace, 1, stream_k);
    }
    if (asked != Reduction::none && !request.every_launch) {
      if (!request.split_k) return propose_split(2);
      if (asked == Reduction::workspace) return propose(asked, 1, 0);
      refused(whole, "reduction=cluster and reduction=launch need split_k above 1");
      return;
    }
    propose(asked == Reduction::workspace ? asked : Reduction::none, 1, 0);
    if (unsplit.last_wave == 0 || unsplit.last_wave == unsplit.slots) return;

    constexpr int64_t least_k_tiles = 2;
    const int64_t deepest = unsplit.k_tiles / least_k_tiles;
    const int64_t filling = std::min({unsplit.slots / unsplit.last_wave, deepest, int64_t{1000}});
    if (!request.split_k && filling > 1) {
      if (filling <= 16) propose(Reduction::workspace, filling, 0);
      if (filling > 3 && unsplit.tiles > unsplit.slots)
        propose(Reduction::workspace, std::min<int64_t>(filling / 2, 4), 0);
      if (unsplit.tiles < unsplit.slots) {
        if (filling > 2 || (deals_slowly(whole.spec) && !whole.spec.family().clusters))
          propose(Reduction::launch, filling, 0);
        const int plane = whole.spec.cluster_size();
        for (int parts = 2; parts <= filling && parts * plane <= max_cluster_size; ++parts) {
          if (unsplit.tiles <= chip.resident_clusters.at(parts * plane))
            propose(Reduction::cluster, parts, 0);
        }
      }
    }
    if (!request.stream_k && deepest >= 4 && unsplit.tiles * 8 > unsplit.slots) {
      if (unsplit.last_wave * 8 > unsplit.slots) propose(Reduction::workspace, 1, 1);
      if (unsplit.tiles > unsplit.slots) propose(Reduction::workspace, 1, 2);
    }
  }

  void finish(Config config) {
    Spec& spec = config.spec;
    if (spec.reduction == Reduction::cluster) spec.cluster_k = config.split_k;
    if (spec.reduction == Reduction::launch) {
      if (refused(config, spec.fusion.gated ? "reduction=launch cannot apply a gate" : nullptr))
        return;
      if (refused(config, spec.scatter_axes > 0 ? "reduction=launch cannot scatter rows" : nullptr))
        return;
      // The first kernel stores plain partial products, in its own orientation.
      spec = with_epilogue(spec, Problem{});
      spec.output = sum_type(spec.input);
      spec.d_column_major = spec.swap;
      spec.d_vectors = true;
    }
    if (promising && !promising(config)) return;
    spec.store = Store::tma;
    const bool by_tma = spec.family().tma && why_not_epilogue(spec) == nullptr;
    if (!settle_memory(config, request.store.value_or(by_tma ? Store::tma : by_lanes()))) return;
    const Partition partition(problem, chip, config);
    if (refused(config, partition.why_not(config))) return;
    config.band = request.band.value_or(best_band(spec, partition));
    take(config, partition);
    if (request.stages) return;
    for (const int stages : other_stages(spec, chip, partition.tiles > partition.slots)) {
      Config variant = config;
      variant.spec = with_stages(spec, stages, chip);
      const Partition cut(problem, chip, variant);
      if (pipeline_of(spec).why_not(variant.spec) == nullptr && cut.why_not(variant) == nullptr)
        take(variant, cut);
    }
  }

  /// Chooses the stages, and says whether the kernel can then be built.
  bool settle_memory(Config& config, Store store) {
    Spec& spec = config.spec;
    spec.stages = request.stages.value_or(fewest_stages(spec));
    spec.store = store;
    if (refused(config, pipeline_of(spec).why_not(spec))) return false;
    if (!request.tile && refused(config, why_not_rounding(spec))) return false;
    if (request.source && !request.tile && refused(config, why_not_whole_tiles(spec))) return false;
    spec = with_stages(spec, request.stages.value_or(default_stages(spec, chip)), chip);
    return !refused(config, shared_bytes_of(spec) > chip.shared_bytes
                                ? "the stages do not fit in shared memory"
                                : nullptr);
  }
};

}  // namespace

void complete(const Problem& problem, const Chip& chip, const Request& request, const Spec& tiling,
              const Take& take, const Reject& reject, const Promising& promising) {
  Enumerator{problem, chip, request, take, reject, promising}.clusters(tiling);
}

bool is_usable(Spec tiling) {
  tiling.stages = fewest_stages(tiling);
  tiling.store = Store::direct;
  return pipeline_of(tiling).why_not(tiling) == nullptr;
}

void enumerate(const Problem& problem, const Chip& chip, const Request& request,
               PipelineKind pipeline, const Take& take, const Reject& reject) {
  const auto visit = [&](const Spec& tiling) {
    complete(problem, chip, request, tiling, take, reject);
  };
  Tiler{problem, chip, request, visit, reject}.start(pipeline);
}

}  // namespace gemmloom
