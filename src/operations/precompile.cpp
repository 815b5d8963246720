#include "operations/precompile.hpp"

#include "backend/dry_run.hpp"
#include "backend/gpu.hpp"
#include "operations/operations.hpp"
#include "plan/sources.hpp"
#include "select/selector.hpp"
#include "support/text.hpp"

namespace gemmloom {
namespace {

using Sources = std::vector<KernelSource>;

/// For each `op` with which a helper kernel is recorded: every kernel that such a row may mean.
const std::map<std::string, Sources (*)(const Fields&, Target)> helper_rows{
    {"quantize", quantize_sources},
    {"quantize_ways", quantize_ways_sources},
    {"dequantize", dequantize_sources},
    {"moe_routing", routing_sources},
    {"permute", permute_sources}};

void for_each_height(const std::string& place, Heights heights,
                     const std::function<void(int64_t)>& body) {
  jit::parallel_for(heights.last - heights.first + 1, [&](std::size_t i) {
    const int64_t m = heights.first + static_cast<int64_t>(i);
    at_place(fmt::format("{}, at m={}", place, m), [&] { body(m); });
  });
}

}  // namespace

bool is_only_compiled(const Fields& fields) {
  return helper_rows.contains(word(fields, "op", "")) ||
         std::ranges::any_of(std::array{"fold", "listed", "epilogue_outputs", "scattered_rows"},
                             [&](const char* column) { return fields.contains(column); });
}

Precompiler::Precompiler(const Chip& chip, bool emulate, KernelTree tree)
    : chip_(chip), emulate_(emulate), tree_(std::move(tree)) {
  if (!emulate && chip.compute_capability >= 90) add_sources({occupancy_probe(chip)});
}

void Precompiler::add_sources(const Sources& sources) {
  const std::lock_guard lock(mutex_);
  for (const KernelSource& source : sources) {
    if (texts_.insert(source.text).second) kernels_.push_back(source);
  }
}

void Precompiler::add(const Program& program) {
  ++products_;
  program.bind(nullptr,
               [&](const Kernel& kernel, const Launch&) { add_sources({source_of(kernel)}); });
}

void Precompiler::add(const Cells& row, const std::string& request, std::optional<Heights> wider) {
  const Fields& fields = row.fields;
  if (const auto helper = helper_rows.find(word(fields, "op", "")); helper != helper_rows.end()) {
    at_place(row.place, [&] { add_sources(helper->second(fields, chip_.target)); });
    if (!wider || !fields.contains("m")) return;
    return for_each_height(row.place, *wider, [&](int64_t m) {
      Fields at = fields;
      at["m"] = std::to_string(m);
      add_sources(helper->second(at, chip_.target));
    });
  }
  Heights own;
  Fields untied;
  at_place(row.place, [&] {
    if (!fields.contains("m")) fail("m is missing");
    own = parse_heights(fields.at("m"), "m");
    const Problem problem = workload_at(fields, own.last).problem;
    if (wider && wider != own && !is_only_compiled(fields))
      untied = for_any_height(fields, problem, wider->last);
  });
  add_product(row.place, fields, request, own);
  if (!untied.empty()) add_product(row.place, untied, request, *wider);
}

void Precompiler::add_product(const std::string& place, const Fields& fields,
                              const std::string& request, Heights heights) {
  Workload tallest;
  at_place(place, [&] { tallest = workload_at(fields, heights.last); });
  if (!seen_.emplace(tallest.problem, tallest.limits, request, heights).second) return;
  products_ += heights.last - heights.first + 1;
  for_each_height(place, heights, [&](int64_t m) {
    const Problem problem = workload_at(fields, m).problem;
    const Config config = choose_config(problem, chip_, request, tallest.limits);
    add_sources(problem.listed ? Sources{list_source(config)}
                               : plan_sources(problem, chip_, config, tree_));
  });
  if (tallest.problem.b_preshuffled) add_sources(preshuffle_sources(chip_, tallest.problem));
}

std::size_t Precompiler::compile(const std::function<void(const std::string&)>& progress) const {
  std::mutex mutex;
  std::size_t done = 0, compiled = 0;
  jit::parallel_for(kernels_.size(), [&](std::size_t i) {
    const KernelSource& source = kernels_[i];
    const Binary binary = emulate_ ? jit::compile_for_emulator(source, jit::Caching::require)
                                   : jit::compile_for_gpu(source, chip_, jit::Caching::require);
    const std::lock_guard lock(mutex);
    if (!binary.from_cache) ++compiled;
    progress(fmt::format("[{}/{}] {} {}", ++done, kernels_.size(),
                         binary.from_cache ? "found" : "compiled", source.name));
  });
  return compiled;
}

}  // namespace gemmloom
