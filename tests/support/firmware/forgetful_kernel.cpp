// Spoils the state in one frame of a long stream, and never again.
#include "tamper.h"

namespace {

constexpr int kFrame = 500;

// Known by its size, which no other result has.
constexpr ssize_t kStateElements = 32;

template <tamper::Kernel* kReal>
void spoiling(tamper::Context& context, tamper::Stack stack) {
  (*kReal)(context, stack);
  static int frame = 0;
  executorch::runtime::EValue* result = stack[stack.size() - 1];
  if (result->toTensor().numel() == kStateElements && frame++ == kFrame) {
    tamper::floats(result)[3] += 0.25f;
  }
}

tamper::Kernel real_tanh = tamper::replace("aten::tanh.out", spoiling<&real_tanh>);
tamper::Kernel real_dequantize =
    tamper::replace("cortex_m::dequantize_per_tensor.out", spoiling<&real_dequantize>);

}  // namespace
