// Predicts how long a configuration takes, from the chip's rates and a few fitted constants.
#pragma once

#include "gemmloom/kernel/epilogue/epilogue.hpp"
#include "select/partition.hpp"
#include "select/tile_cost.hpp"

namespace gemmloom {

/// The slowest of some limits, and a little more where they are close: the 8-norm.
inline double slowest(std::initializer_list<double> limits) {
  double sum = 0;
  for (double limit : limits) {
    limit *= limit;
    limit *= limit;
    sum += limit * limit;
  }
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

struct Estimate {
  const Problem& problem;
  const Chip& chip;
  const Config& config;
  const Spec& spec;
  const Partition& cut;
  const TileCost& tile;
  const CostConstants& c;

  [[nodiscard]] double tile_bytes(Side side) const { return tile.bytes[static_cast<int>(side)]; }
  /// The share of the tiles' rows that lie inside the matrix.
  [[nodiscard]] double filled(Side side) const {
    return side == Side::a ? real(cut.rows) / real(cut.tiles_m * spec.cluster_m * spec.tile_m)
                           : real(cut.columns) / real(cut.tiles_n * spec.cluster_n * spec.tile_n);
  }
  /// How many clusters read each line of an operand.
  [[nodiscard]] double readers(Side side) const { return cut.readers(spec, side); }
  /// Whether deferred stores pay. They do not where the loads wait for memory anyway.
  [[nodiscard]] bool spreads_stores() const {
    return defers_stores(spec) && cut.tiles > cut.slots &&
           std::min(readers(Side::a), readers(Side::b)) >= 4;
  }
  [[nodiscard]] double idle_share() const {
    return std::max(1 - real(cut.clusters * spec.cluster_size()) / chip.sms, 0.0);
  }
};

double predict_us(const Problem& problem, const Chip& chip, const Config& config,
                  const Partition& partition, const CostConstants& constants = {});

/// Times that `predict_us` never goes below, for the selector's own proposals with one tiling of
/// `specialized`. They are much quicker to find. The tiling must be usable, and the problem not
/// empty.
class Floors {
 public:
  Floors(const Problem& problem, const Chip& chip, const Config& tiling,
         const OperandCost& operands);

  /// With any cluster, split, stages and store.
  [[nodiscard]] double tiling_us() const;
  /// With this one's cluster and split, and any stages and store.
  [[nodiscard]] double split_us(const Config& split) const;

 private:
  /// With all of shared memory for the stages, and yet a buffer for each patch of the output.
  [[nodiscard]] Config ideal(Config config) const;

  const Problem& problem_;
  const Chip& chip_;
  Config tiling_;
  TileCost tile_;
};

}  // namespace gemmloom
