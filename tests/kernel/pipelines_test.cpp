// Every pipeline and scheduler, at every length of K that its prologue and tail could get wrong.
#include "select/partition.hpp"
#include "support/products.hpp"

namespace gemmloom::tests {
namespace {

/// One SM takes all four tiles, so that whatever a pipeline carries between them is tested too.
void check_every_k(const std::vector<std::string>& requests, const Fields& fields = {},
                   Device& device = nvidia_device(), bool whole = false) {
  std::vector<Product> products;
  for (const std::string& request : requests) {
    const Config config = make_product(with_shape(fields, 72, 72, whole ? 256 : 72),
                                       request + ",swap=0,split_k=1,stream_k=0", device)
                              .config;
    const detail::Spec& spec = config.spec;
    for (int k_tiles = 0; k_tiles <= 2 * spec.stages + 2; ++k_tiles) {
      const int k = std::max(k_tiles * spec.tile_k - (whole ? 0 : k_tiles % 2 * 8), 0);
      products.push_back(
          make_product(with_shape(fields, spec.tile_m + 8, spec.tile_n + 24, k), config));
      products.back().config.sms = spec.cluster_size();
    }
  }
  expect_right(products, device);
}

std::vector<std::string> portable_requests(std::string_view tile) {
  std::vector<std::string> requests = {"memory,stages=1",
                                       "memory,stages=1,scheduler=interwave",
                                       "memory,stages=3,scheduler=intrawave",
                                       "memory,stages=3,scheduler=interwave",
                                       "compute",
                                       "pingpong",
                                       "async,stages=2",
                                       "async,stages=4,scheduler=interwave",
                                       "async,stages=3",
                                       "staggered,stages=2",
                                       "staggered,stages=4",
                                       "direct_b",
                                       "wave_groups"};
  for (std::string& request : requests)
    request = fmt::format("pipeline={},tile={},waves=2x2", request, tile);
  return requests;
}

TEST(Pipelines, PortableOnesTakeAnyK) {
  check_every_k(portable_requests("64x64x32"));
  check_every_k(
      {"pipeline=direct_b,preshuffle=1,tile=64x64x32", "pipeline=memory,stages=8,tile=64x64x32"});
}

/// Every pipeline and scheduler that an AMD chip has, on one instruction.
void check_amd(const char* chip, std::string_view mma, const Fields& fields = {},
               bool whole = false) {
  SCOPED_TRACE(chip);
  Device& device = open_device(chip);
  std::vector<std::string> requests = portable_requests(fmt::format("64x64x32,mma={}", mma));
  if (async_copy_bytes(device.chip().target) == 0) {
    std::erase_if(requests, [](const std::string& text) {
      return text.starts_with("pipeline=async") || text.starts_with("pipeline=staggered,stages=4");
    });
  }
  check_every_k(requests, fields, device, whole);
}

TEST(Pipelines, MfmaTakesAnyK) { check_amd("mi300x", "16x16x16"); }

TEST(Pipelines, CdnaTransposesEachSide) {
  const Fields by_rows{{"layout", "cr"}};
  // gfx942's lanes transpose 2, 4 and 8 vectors.
  check_every_k({"pipeline=staggered,tile=256x256x32,waves=2x4,mma=32x32x8",
                 "pipeline=memory,stages=1,tile=128x256x64,waves=2x2,mma=16x16x16"},
                by_rows, open_device("mi300x"));
  check_every_k({"pipeline=staggered,stages=3,tile=64x64x32,waves=2x2,mma=16x16x32",
                 "pipeline=memory,stages=1,tile=64x64x32,waves=2x2,mma=32x32x8"},
                by_rows, open_device("mi355x"), true);
}

TEST(WidePipelines, WholeKTilesEndInZerosToo) {
  check_amd("mi355x", "16x16x32", {{"layout", "rr"}}, true);
  check_amd("rx9070xt", "16x16x16", {{"layout", "cc"}}, true);
}

TEST(WidePipelines, EveryMfmaTakesAnyK) {
  check_amd("mi300x", "32x32x8", {{"dtype", "f16"}, {"layout", "crc"}});
  check_amd("mi355x", "16x16x32");
  check_amd("mi355x", "32x32x16", {{"dtype", "f16"}, {"layout", "rr"}});
  const auto check_one = [](const char* chip, std::string_view mma, const Fields& fields) {
    check_every_k({fmt::format("pipeline=async,stages=2,tile=64x64x32,waves=2x2,mma={}", mma)},
                  fields, open_device(chip));
  };
  check_one("mi355x", "16x16x16", {});
  check_one("mi355x", "32x32x8", {});
  check_one("mi300x", "16x16x8", {{"dtype", "f32"}, {"precision", "tf32"}});
  check_one("mi300x", "32x32x4", {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "cr"}});
  for (const char* chip : {"mi300x", "mi355x"}) {
    check_one(chip, "16x16x4", {{"dtype", "f32"}, {"layout", "rr"}});
    check_one(chip, "32x32x2", {{"dtype", "f32"}});
    check_one(chip, "16x16x4", {{"dtype", "f64"}, {"layout", "ccc"}});
  }
}

TEST(WidePipelines, WmmaAndDppTakeAnyK) {
  check_amd("rx7900xtx", "16x16x16");
  check_amd("rx9070xt", "16x16x16", {{"dtype", "f16"}});
  check_amd("rx6900xt", "16x16x2", {{"dtype", "f16"}});
}

TEST(Pipelines, SpecializedTakesAnyK) {
  check_every_k({"pipeline=specialized,tile=128x64x64,waves=8x1,stages=3,cluster=1x1",
                 "pipeline=specialized,tile=128x256x64,waves=8x1,stages=4,cluster=2x1",
                 "pipeline=specialized,tile=192x72x64,waves=12x1,stages=2,cluster=1x1",
                 "pipeline=specialized,tile=192x128x64,waves=12x1,stages=5,cluster=1x1",
                 "consumers=alternating,tile=64x64x64,stages=3,cluster=1x1",
                 "consumers=alternating,tile=128x80x64,stages=2,cluster=1x2"});
}

TEST(Pipelines, WideTypesTakeAnyK) {
  const std::vector<std::string> requests = {"pipeline=async,tile=64x64x16,stages=2"};
  check_every_k(requests, {{"dtype", "f32"}});
  check_every_k(requests, {{"dtype", "f64"}});
  check_every_k({requests[0], "pipeline=specialized,tile=64x64x32,stages=2"},
                {{"dtype", "f32"}, {"precision", "tf32"}});
}

TEST(Pipelines, WideTypesTakeAnyKWhereItIsNotContiguous) {
  for (const char* dtype : {"f32", "f64"})
    check_every_k({"pipeline=async,tile=64x64x16,stages=3"}, {{"dtype", dtype}, {"layout", "cr"}});
  check_every_k({"pipeline=specialized,tile=128x40x32,waves=4x1,stages=2,cluster=1x1",
                 "pipeline=specialized,tile=128x64x64,waves=8x1,stages=3,cluster=1x2"},
                {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "cr"}});
}

TEST(Pipelines, Tf32CopiesNoInputUnlessBothAreTransposed) {
  for (const char* layout : {"rr", "cc"}) {
    const Fields fields{{"dtype", "f32"}, {"precision", "tf32"}, {"layout", layout}};
    const Problem problem = tools::parse_workload(with_shape(fields, 4096, 4096, 4096)).problem;
    const detail::Spec spec = choose_config(problem, find_chip("h100"), "").spec;
    EXPECT_TRUE(spec.lanes_read_a());
    EXPECT_FALSE(needs_copy(problem, spec, detail::Side::a));
    EXPECT_FALSE(needs_copy(problem, spec, detail::Side::b));
  }
}

TEST(WidePipelines, EveryTypeAndLayoutTakesAnyK) {
  check_every_k(portable_requests("64x32x64"), {{"dtype", "f16"}, {"layout", "crc"}});
  check_every_k(portable_requests("32x32x16"), {{"dtype", "f32"}, {"layout", "rr"}});
  check_every_k(portable_requests("32x32x16"), {{"dtype", "f64"}, {"layout", "cc"}});
  check_every_k(portable_requests("32x64x16"),
                {{"dtype", "f32"}, {"precision", "tf32"}, {"layout", "cr"}});
}

TEST(WidePipelines, MemoryTakesEveryDepth) {
  std::vector<std::string> requests;
  for (int depth = 2; depth <= 8; ++depth) {
    for (const char* scheduler : {"intrawave", "interwave"}) {
      requests.push_back(
          fmt::format("pipeline=memory,tile=64x64x32,stages={},scheduler={}", depth, scheduler));
    }
  }
  check_every_k(requests);
}

}  // namespace
}  // namespace gemmloom::tests
