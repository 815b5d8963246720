// What the tests of the HIP back end share.
#pragma once

#include <gmock/gmock.h>

#include <regex>

#include "backend/dry_run.hpp"
#include "doubles/double.hpp"
#include "jit/compiler.hpp"
#include "plan/program.hpp"
#include "select/selector.hpp"
#include "support/amd_tools.hpp"
#include "support/environment.hpp"
#include "support/files.hpp"

namespace gemmloom::tests {

/// The first group of each match of `pattern` in a file of the source tree.
inline std::vector<std::string> names_in(const std::string& file, const std::string& pattern) {
  const std::string text = read_file(GEMMLOOM_SOURCE_DIR "/" + file, 1 << 20);
  const std::regex regex(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), regex, 1), {}};
}

inline const std::string api_header = "src/backend/hip/api.hpp";
inline std::vector<std::string> functions_in(const std::string& header) {
  return names_in(header, R"(\n[\w *]+ ((hip|rocblas_)\w+)\()");
}

class WithDouble : public testing::Test {
 protected:
  /// Lets the double run the kernels of this product.
  void teach(const Problem& problem, const std::string& request = "") {
    const Chip chip = find_chip("mi300x");
    teach(plan_sources(problem, chip, choose_config(problem, chip, request)));
  }

  void teach(const Program& dry) {
    dry.bind(nullptr, [&](const Kernel& kernel, const Launch& /*launch*/) {
      teach(std::vector{source_of(kernel)});
    });
  }

  void teach(const std::vector<KernelSource>& sources) {
    const Chip chip = find_chip("mi300x");
    for (const KernelSource& source : sources) {
      folder.add(jit::digest_of({jit::compile_for_gpu(source, chip).image}),
                 jit::compile_for_emulator(source).image);
    }
  }

  TemporaryFolder folder;

 private:
  ScopedVariable double_folder_{"HIP_DOUBLE_FOLDER", folder.path()};
  ScopedVariable no_nvidia_gpu_{"CUDA_VISIBLE_DEVICES", ""};
};

}  // namespace gemmloom::tests
