// A sigmoid that is right, but computes in double, which a Cortex-M33 does in software.
#include <cmath>

#include "tamper.h"

namespace {

void sigmoid(tamper::Context&, tamper::Stack stack) {
  const float* in = tamper::floats(stack[0]);
  float* out = tamper::floats(stack[1]);
  for (ssize_t i = 0; i < stack[0]->toTensor().numel(); ++i) {
    out[i] = static_cast<float>(1.0 / (1.0 + std::exp(-static_cast<double>(in[i]))));
  }
}

[[maybe_unused]] const tamper::Kernel real_sigmoid = tamper::replace("aten::sigmoid.out", sigmoid);

}  // namespace
