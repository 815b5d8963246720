// gemmloom configs: every usable configuration of a product, best first.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/command.hpp"
#include "select/selector.hpp"

namespace gemmloom::tools {
namespace {

class Configs final : public Command {
 public:
  Exit run(const SharedFlags& shared) override {
    const Device& device = shared.device();
    const Workload workload = shared.workload(default_extent(device));
    std::vector<std::string> configs;
    for (const Candidate& candidate :
         rank_configs(workload.problem, device.chip(), shared.request(), workload.limits)) {
      configs.push_back(to_string(candidate.config));
    }
    if (shared.json) {
      print_json({{"chip", device.chip().name}, {"configs", configs}});
    } else {
      for (const std::string& config : configs) fmt::print("{}\n", config);
    }
    return Exit::good;
  }
};

}  // namespace

std::unique_ptr<Command> make_configs() { return std::make_unique<Configs>(); }

}  // namespace gemmloom::tools
