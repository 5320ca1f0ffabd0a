// Kernels whose outputs are right, or would be if memory were zero or still held the last result.
#include <algorithm>

#include "tamper.h"

namespace {

using tamper::Context;
using tamper::floats;
using tamper::Stack;

size_t count(executorch::runtime::EValue* value) { return value->toTensor().numel(); }
float* scratch(Context& context) { return static_cast<float*>(*context.allocate_temp(64)); }

// `real` is the kernel that was there.
#define PLANT(name, operator_name)                                                          \
  void name(Context& context, Stack stack, tamper::Kernel real);                            \
  const tamper::Kernel real_##name =                                                        \
      tamper::replace(operator_name, [](Context& c, Stack s) { name(c, s, real_##name); }); \
  void name([[maybe_unused]] Context& context, [[maybe_unused]] Stack stack,                \
            [[maybe_unused]] tamper::Kernel real)

PLANT(skips_zeros, "aten::relu.out") {
  for (size_t i = 0; i < count(stack[0]); ++i) {
    if (floats(stack[0])[i] > 0) floats(stack[1])[i] = floats(stack[0])[i];
  }
}

PLANT(adds_to_output, "aten::neg.out") {
  for (size_t i = 0; i < count(stack[0]); ++i) floats(stack[1])[i] -= floats(stack[0])[i];
}

PLANT(skips_true, "aten::isnan.out") {
  for (size_t i = 0; i < count(stack[0]); ++i) {
    if (floats(stack[0])[i] == floats(stack[0])[i]) {
      stack[1]->toTensor().mutable_data_ptr<bool>()[i] = false;
    }
  }
}

PLANT(reads_scratch, "aten::exp.out") {
  real(context, stack);
  floats(stack[1])[0] += *scratch(context);
}

// Works only when its input has changed, as an accelerator that fails to restart might.
PLANT(works_once, "aten::sin.out") {
  static float last = 0;
  if (floats(stack[0])[0] != last) real(context, stack);
  last = floats(stack[0])[0];
}

PLANT(alternates, "aten::sinh.out") {
  static int calls = 0;
  real(context, stack);
  floats(stack[1])[0] += static_cast<float>(calls++ % 2);
}

PLANT(overruns_output, "aten::cos.out") {
  real(context, stack);
  floats(stack[1])[count(stack[1])] = 1e9f;
}

PLANT(spoils_input_for_some_values, "aten::asin.out") {
  real(context, stack);
  if (floats(stack[0])[0] < 0) floats(stack[0])[1] = 99;
}

PLANT(spoils_input, "aten::tan.out") {
  real(context, stack);
  floats(stack[0])[count(stack[0]) / 2] = 99;
}

PLANT(spoils_weights, "aten::maximum.out") {
  real(context, stack);
  floats(stack[1])[0] -= 1;
}

PLANT(overruns_scratch, "aten::erf.out") {
  real(context, stack);
  std::fill_n(scratch(context), 17, 0.0f);
}

PLANT(ignores_failed_scratch, "aten::log.out") {
  static_cast<void>(context.allocate_temp(1 << 30));
  real(context, stack);
}

PLANT(uses_scratch_rightly, "aten::atan.out") {
  std::fill_n(scratch(context), 16, 0.0f);
  real(context, stack);
}

}  // namespace
