// Predicts how long a configuration takes, from the chip's rates and a few fitted constants.
#pragma once

#include "select/partition.hpp"
#include "select/tile_cost.hpp"

namespace gemmloom {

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
