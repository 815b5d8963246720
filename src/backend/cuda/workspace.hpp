// CUDA's calls for scratch memory.
#pragma once

#include "backend/cuda/context.hpp"
#include "backend/workspace.hpp"

namespace gemmloom::cuda {

std::unique_ptr<Workspaces> make_workspaces(const Context& context);

}  // namespace gemmloom::cuda
