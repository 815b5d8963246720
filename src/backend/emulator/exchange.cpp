#include "backend/emulator/lanes.hpp"

namespace gemmloom::emulator {

u32 broadcast(Lanes& lanes, u32 value) {
  u32* own = &value;
  lanes.together(lanes.wave(), &own, [&](std::span<Lane> wave) {
    if (wave[0].exited) lanes.fail(Hazard::divergent_barrier, "the wave's first lane has exited");
    for (const Lane& lane : wave) {
      if (!lane.exited) *lane.given<u32*>() = *wave[0].given<u32*>();
    }
  });
  return value;
}

u32 exchange(Lanes& lanes, int wave_size, u32 value, u32 lane_xor) {
  struct Offer {
    u32 value, lane_xor;
    u32* taken;
  };
  if (lane_xor >= static_cast<u32>(wave_size)) {
    lanes.fail(Hazard::invalid_operation, "lanes are paired by a mask below {}, not {}", wave_size,
               lane_xor);
  }
  u32 taken = 0;
  const Offer offer{value, lane_xor, &taken};
  lanes.together(lanes.wave(), &offer, [&](std::span<Lane> wave) {
    lanes.require_whole(lanes.wave(), wave_size);
    for (std::size_t lane = 0; lane < wave.size(); ++lane) {
      const auto& own = wave[lane].given<Offer>();
      *own.taken = wave[lane ^ own.lane_xor].given<Offer>().value;
    }
  });
  return taken;
}

void exchange_in_eights(Lanes& lanes, void* all, const void* mine, int bytes) {
  constexpr int run = 8;
  struct Offer {
    void* all;
    const void* mine;
    int bytes;

    bool operator!=(const Offer& other) const { return bytes != other.bytes; }
  };
  if (bytes < 1 || bytes > detail::vector_bytes) {
    lanes.fail(Hazard::invalid_operation, "a lane shares 1 to {} bytes, not {}",
               detail::vector_bytes, bytes);
  }
  const Offer offer{all, mine, bytes};
  lanes.together(lanes.wave(), &offer, [&](std::span<Lane> wave) {
    lanes.require_whole(lanes.wave(), round_up(static_cast<int>(wave.size()), run));
    lanes.require_same(wave, offer, "lanes of one wave share different amounts");
    for (std::size_t first = 0; first < wave.size(); first += run) {
      const std::span<Lane> eight = wave.subspan(first, run);
      std::array<std::byte, run * detail::vector_bytes> gathered;  // `mine` may lie in `all`
      for (int i = 0; i < run; ++i) {
        std::memcpy(&gathered[i * bytes], eight[i].given<Offer>().mine, bytes);
      }
      for (const Lane& lane : eight)
        std::memcpy(lane.given<Offer>().all, gathered.data(), run * bytes);
    }
  });
}

}  // namespace gemmloom::emulator
