// Tiles that pass an operand's last row, and products that take several launches.
#include "select/partition.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

/// The edge falls in each sharer's box, on the boundary between them, and before a whole tile.
void check_edges(const Fields& fields, const std::string& request) {
  std::vector<Product> products;
  for (const int m : {1, 31, 32, 33, 64, 65, 161}) {
    products.push_back(make_product(with_shape(fields, m, 8 * (m % 23 + 1), 400),
                                    request + ",stages=2,split_k=1,stream_k=0", nvidia_device()));
  }
  expect_right(products, nvidia_device());
}

TEST(Edges, NoStaleLineReachesAResult) {
  check_edges({}, "swap=0,tile=64x48x128,cluster=2x2,consumers=cooperative");
  check_edges({{"batch", "2"}}, "swap=1,tile=64x64x64,cluster=1x1,consumers=alternating");
  check_edges({{"layout", "rr"}}, "swap=1,tile=128x64x64,waves=4x1,cluster=2x1");
}

TEST(Edges, NoStaleLineReachesAScale) {
  check_edges({{"out_dtype", "fp8_e4m3"}, {"d_block", "1x32"}},
              "swap=0,tile=64x64x64,cluster=2x1,consumers=cooperative");
}

TEST(Launches, ShareTheTilesInAnyNumber) {
  std::vector<Product> products;
  for (const char* split : {"stream_k=0", "stream_k=1"}) {
    for (const int launches : {2, 3, most_launches}) {
      // D is its own C, so a tile that two launches took would be wrong.
      products.push_back(make_product(
          with_shape({{"beta", "1"}}, 300, 200, 136),
          fmt::format(
              "tile=64x64x64,cluster=1x1,consumers=cooperative,split_k=1,sms=3,{},launches={}",
              split, launches),
          nvidia_device()));
      products.back().workload.c_is_d = true;
    }
  }
  expect_right(products, nvidia_device());
}

TEST(Launches, AreSeveralOnlyForLongProducts) {
  const Chip chip = find_chip("h100");
  const auto launches = [&](std::int64_t size) {
    const Problem problem = tools::parse_workload(with_shape({}, size, size, size)).problem;
    const Config config = choose_config(problem, chip);
    const Partition partition(problem, chip, config);
    return detail::ceil_div(partition.whole_tiles, tiles_per_launch(config, partition));
  };
  EXPECT_EQ(launches(2560), 1);
  EXPECT_GT(launches(20000), 4);
}

}  // namespace
}  // namespace gemmloom::tests
