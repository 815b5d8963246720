// Puts kernels in the disk cache ahead of time.
#pragma once

#include "plan/program.hpp"
#include "problem/sheet.hpp"

namespace gemmloom {

/// Whether a recording's row names kernels, and is no product that could be run alone.
bool is_only_compiled(const Fields& fields);

/// Gathers each kernel once, and then compiles them.
class Precompiler {
 public:
  Precompiler(const Chip& chip, bool emulate, KernelTree tree = {});

  /// A product's row, or one that is only compiled: at its own M, and at those that are `wider`.
  void add(const Cells& row, const std::string& request, std::optional<Heights> wider);
  /// One that was made on a dry run.
  void add(const Program& program);

  [[nodiscard]] int64_t products() const { return products_; }
  [[nodiscard]] std::size_t kernels() const { return kernels_.size(); }
  /// On all cores. Returns how many the cache lacked.
  std::size_t compile(const std::function<void(const std::string&)>& progress) const;

 private:
  void add_sources(const std::vector<KernelSource>& sources);
  void add_product(const std::string& place, const Fields& fields, const std::string& request,
                   Heights heights);

  const Chip& chip_;
  bool emulate_;
  KernelTree tree_;
  int64_t products_ = 0;
  std::set<std::tuple<Problem, Limits, std::string, Heights>> seen_;
  std::mutex mutex_;  // guards what follows
  std::set<std::string> texts_;
  std::vector<KernelSource> kernels_;
};

}  // namespace gemmloom
