// Two kernels that differ only in that one takes 4 KiB more of the stack.
#include "tamper.h"

namespace {

template <size_t kBytes>
void copy_through_the_stack(tamper::Context&, tamper::Stack stack) {
  volatile float buffer[kBytes / sizeof(float)];
  for (volatile float& each : buffer) each = tamper::floats(stack[0])[0];
  tamper::floats(stack[1])[0] = buffer[0];
}

const tamper::Kernel real_tanh = tamper::replace("aten::tanh.out", copy_through_the_stack<1024>);
const tamper::Kernel real_sigmoid =
    tamper::replace("aten::sigmoid.out", copy_through_the_stack<1024 + 4096>);

}  // namespace
