// A kernel as text, ready for any back end's compiler.
#pragma once

#include <filesystem>

#include "support/basics.hpp"

namespace gemmloom {

/// Where kernel code comes from. Empty paths mean the code that is built into the library.
struct KernelTree {
  std::filesystem::path kernel_dir;     // an edited copy of include/gemmloom/kernel
  std::filesystem::path pipeline_file;  // a user's pipeline
};

struct KernelSource {
  /// The function that `text` exports with GEMMLOOM_KERNEL.
  std::string name;
  /// Includes headers as "gemmloom/kernel/...", and `tree.pipeline_file` as "user_pipeline.hpp".
  std::string text;
  KernelTree tree;
};

}  // namespace gemmloom
