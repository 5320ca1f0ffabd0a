// Wraps real float kernels so that each goes wrong in its own way.
#include "tamper.h"

namespace {

using tamper::floats;
using tamper::Stack;
using Fault = void (*)(Stack);

executorch::runtime::EValue* result(Stack stack) { return stack[stack.size() - 1]; }

void one_wrong_element(Stack stack) { floats(result(stack))[5] += 0.25f; }

void slight_bias(Stack stack) {
  for (auto i = result(stack)->toTensor().numel(); i-- > 0;) {
    floats(result(stack))[i] += 5e-6f;
  }
}

void overwrite_input(Stack stack) { floats(stack[0])[0] = 100.0f; }

void wrong_every_other_time(Stack stack) {
  static unsigned calls = 0;
  if (calls++ % 2 == 0) {
    one_wrong_element(stack);
  }
}

void crash(Stack) { __builtin_trap(); }

void five_steps_off(Stack stack) {
  int8_t& first = *result(stack)->toTensor().mutable_data_ptr<int8_t>();
  first = static_cast<int8_t>(first > 0 ? first - 5 : first + 5);
}

template <Fault kFault>
bool plant(const char* name) {
  static tamper::Kernel real = nullptr;
  real = tamper::replace(name, [](tamper::Context& context, Stack stack) {
    real(context, stack);
    kFault(stack);
  });
  return real != nullptr;
}

[[maybe_unused]] const bool kPlanted[] = {
    plant<one_wrong_element>("aten::sigmoid.out"),
    plant<slight_bias>("aten::tanh.out"),
    plant<overwrite_input>("aten::cos.out"),
    plant<wrong_every_other_time>("aten::atan.out"),
    plant<crash>("aten::sinh.out"),
    plant<five_steps_off>("cortex_m::quantized_max_pool2d.out"),
};

}  // namespace
