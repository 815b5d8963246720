#include <gmock/gmock.h>

#include "backend/device.hpp"
#include "gemmloom/gemmloom.hpp"
#include "support/files.hpp"
#include "support/shared_library.hpp"

namespace gemmloom::tests {
namespace {

using testing::HasSubstr;

TEST(OpenDevice, GivesOneEmulatorForEachChip) {
  Device& device = open_device({}, true);
  EXPECT_TRUE(device.emulated());
  EXPECT_EQ(&device, &open_device("h100", true));
  EXPECT_EQ(open_device("a100", true).chip().name, "a100");
}

TEST(OpenDevice, EmulatesAChipThatIsNotPresent) {
  const std::string absent = open_device().chip().name == "a100" ? "h100" : "a100";
  EXPECT_TRUE(open_device(absent).emulated());
  EXPECT_EQ(&open_device(open_device().chip().name), &open_device());
}

TEST(OpenDevice, RefusesAnUnknownChip) {
  EXPECT_THAT([] { open_device("z80"); }, testing::ThrowsMessage<Error>(HasSubstr("z80")));
}

TEST(VendorLibrary, IsAbsentOnlyIfNoneOfItsNamesIsFound) {
  TemporaryFolder folder;
  const std::string unknown = "libgemmloom_unknown.so";
  EXPECT_TRUE(SharedLibrary({unknown, folder.path() / unknown}).absent());
  const SharedLibrary broken{unknown, folder.add("broken.so", "not a library")};
  EXPECT_FALSE(broken.absent());
  EXPECT_THAT([&] { return broken.file(); }, testing::ThrowsMessage<Error>(HasSubstr("broken.so")));
}

}  // namespace
}  // namespace gemmloom::tests
