// Kernels whose time is known to go to certain functions.
#include "tamper.h"

namespace {

// Two instructions a turn.
#define SPIN(turns)      \
  uint32_t left = turns; \
  asm volatile("1: subs %0, #1\n bne 1b" : "+r"(left)::"cc")

__attribute__((noipa)) void three_tenths() { SPIN(300); }
__attribute__((noipa)) void seven_tenths() { SPIN(700); }

void divided(tamper::Context&, tamper::Stack stack) {
  for (ssize_t i = 0; i < stack[0]->toTensor().numel(); ++i) {
    three_tenths();
    seven_tenths();
    tamper::floats(stack[1])[i] = 0;
  }
}

void with_a_stray_double(tamper::Context&, tamper::Stack stack) {
  for (ssize_t i = 0; i < stack[0]->toTensor().numel(); ++i) {
    const auto scaled = [](float x) { return static_cast<float>(x * 0.1 + 0.3); };
    tamper::floats(stack[1])[i] = scaled(tamper::floats(stack[0])[i]);
  }
}

const tamper::Kernel real_tanh = tamper::replace("aten::tanh.out", divided);
const tamper::Kernel real_sigmoid = tamper::replace("aten::sigmoid.out", with_a_stray_double);

}  // namespace
