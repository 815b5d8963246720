#include "cli/command.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

namespace gemmloom::cli {

Workload SharedFlags::workload(std::int64_t otherwise) const {
  Fields complete = fields;
  for (const char* extent : {"m", "n", "k"}) complete.emplace(extent, std::to_string(otherwise));
  return parse_workload(complete);
}

Device& SharedFlags::device() const { return open_device(chip, emulate); }

KernelTree SharedFlags::tree() const {
  if (!kernel_dir.empty()) require_kernel_dir(kernel_dir, "--kernel-dir");
  if (!source.empty() && !std::filesystem::is_regular_file(source)) {
    throw Error(fmt::format("--source: '{}' is not a file", source));
  }
  return {kernel_dir, source};
}

std::string SharedFlags::request() const {
  if (source.empty() || config.find("pipeline") != std::string::npos) return config;
  return config.empty() ? "pipeline=pingpong" : "pipeline=pingpong," + config;
}

void require_kernel_dir(const std::string& folder, std::string_view flag) {
  if (!std::filesystem::is_regular_file(std::filesystem::path(folder) / "gemm.hpp")) {
    throw Error(fmt::format("{}: '{}' holds no gemm.hpp; give a copy of include/gemmloom/kernel",
                            flag, folder));
  }
}

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace gemmloom::cli
