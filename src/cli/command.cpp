#include "cli/command.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/operation.hpp"
#include "jit/headers.hpp"

namespace gemmloom::cli {

Workload SharedFlags::workload(std::int64_t otherwise) const {
  if (const auto operation = parse_operation(fields)) {
    const Limits limits = operation->parts.back().limits;
    const Rehearsal rehearsal = rehearse(*operation, device().chip(), request(), limits);
    if (rehearsal.products.empty()) {
      throw Error(
          fmt::format("this {} has no GEMM with a launch of its own", operation->fields.at("op")));
    }
    return {.problem = rehearsal.products.front().problem(), .limits = limits};
  }
  Fields complete = fields;
  for (const char* extent : {"m", "n", "k"}) complete.emplace(extent, std::to_string(otherwise));
  return parse_workload(complete);
}

Device& SharedFlags::device() const { return open_device(chip, emulate); }

std::string SharedFlags::why_no_gpu() const {
  return emulate || !device().emulated() ? "" : why_emulated(chip);
}

KernelTree SharedFlags::tree() const {
  KernelTree tree{kernel_dir, source};
  jit::headers_of(tree);  // refuses bad paths before any work starts
  return tree;
}

std::string SharedFlags::request() const {
  if (source.empty() || config.find("pipeline") != std::string::npos) return config;
  return config.empty() ? "pipeline=pingpong" : "pipeline=pingpong," + config;
}

SharedFlags SharedFlags::for_row(const Fields& row) const {
  SharedFlags flags = *this;
  if (row.contains("config")) flags.config = row.at("config");
  return flags;
}

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace gemmloom::cli
