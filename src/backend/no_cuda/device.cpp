// The CUDA back end of a build that has none.
#include "backend/runtime.hpp"

namespace gemmloom::cuda {

Device* current_device() { return nullptr; }
bool with_gpu(int /*ordinal*/, const std::function<void(Device&)>& /*use*/) { return false; }
std::string absence() { return "this build has no CUDA back end"; }
const Runtime& runtime() { throw Error(absence()); }

}  // namespace gemmloom::cuda
