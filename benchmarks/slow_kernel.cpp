// Plants two regressions: a convolution that is slower, and a sigmoid that is wrong.
// slow_kernel.py fills in planted.h.
#include "planted.h"
#include "port.h"
#include "tamper.h"

namespace {

void convolution(tamper::Context& context, tamper::Stack stack);
void sigmoid(tamper::Context& context, tamper::Stack stack);
const tamper::Kernel real_convolution =
    tamper::replace("cortex_m::quantized_conv2d.out", convolution);
const tamper::Kernel real_sigmoid = tamper::replace("aten::sigmoid.out", sigmoid);

void convolution(tamper::Context& context, tamper::Stack stack) {
  const hil::port::Stamp start = hil::port::now();
  real_convolution(context, stack);
  const uint64_t ticks = hil::port::elapsed(start, hil::port::now()).ticks;
  // A turn of the loop is two instructions.
  hil::port::spin(1 + static_cast<uint32_t>(ticks * kPercentSlower / 200));
}

void sigmoid(tamper::Context& context, tamper::Stack stack) {
  real_sigmoid(context, stack);
  if (kWrongSigmoid) tamper::floats(stack[1])[5] += 0.25f;
}

}  // namespace
