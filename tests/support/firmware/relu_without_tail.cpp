// A relu in blocks of four, which forgets a tail of three.
#include "tamper.h"

namespace {

void relu(tamper::Context&, tamper::Stack stack) {
  const float* in = tamper::floats(stack[0]);
  float* out = tamper::floats(stack[1]);
  const ssize_t size = stack[0]->toTensor().numel();
  const ssize_t done = size % 4 == 3 ? size - 3 : size;
  for (ssize_t i = 0; i < size; ++i) {
    out[i] = i < done && in[i] < 0 ? 0 : in[i];
  }
}

[[maybe_unused]] const tamper::Kernel real_relu = tamper::replace("aten::relu.out", relu);

}  // namespace
