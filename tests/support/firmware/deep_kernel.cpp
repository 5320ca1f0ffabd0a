// Two kernels of one element that differ in their frames only by 4 KiB.
#include "tamper.h"

namespace {

// With a gain of 1 this is a sigmoid, and with 2 a tanh.
template <size_t kBytes, int kGain>
void through_the_stack(tamper::Context&, tamper::Stack stack) {
  volatile float buffer[kBytes / sizeof(float)];
  for (volatile float& each : buffer) each = tamper::floats(stack[0])[0];
  // A series, because a call of exp would take stack of its own.
  float exponential = 1;
  for (int term = 30; term > 0; --term) exponential = 1 - exponential * kGain * buffer[0] / term;
  tamper::floats(stack[1])[0] = kGain / (1 + exponential) - (kGain - 1);
}

const tamper::Kernel real_tanh = tamper::replace("aten::tanh.out", through_the_stack<1024, 2>);
const tamper::Kernel real_sigmoid =
    tamper::replace("aten::sigmoid.out", through_the_stack<1024 + 4096, 1>);

}  // namespace
