// An image without ExecuTorch, which proves a bench before any runtime is installed.
#include "requests.h"

namespace hil::runtime {

const bool kPresent = false;

Status handle(Kind, Reader&, Writer&) { return Status::kNoRuntime; }

void invalidate(PoolId) {}

}  // namespace hil::runtime
