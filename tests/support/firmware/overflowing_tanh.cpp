// A tanh from two exponentials, which is NaN once they overflow.
#include <cmath>

#include "tamper.h"

namespace {

void tanh_out(tamper::Context&, tamper::Stack stack);

[[maybe_unused]] const tamper::Kernel real_tanh = tamper::replace("aten::tanh.out", tanh_out);

void tanh_out(tamper::Context& context, tamper::Stack stack) {
  real_tanh(context, stack);
  const auto& in = stack[0]->toTensor();
  if (in.scalar_type() != executorch::aten::ScalarType::Float) {
    return;
  }
  for (ssize_t i = 0; i < in.numel(); ++i) {
    const float x = tamper::floats(stack[0])[i];
    if (std::isfinite(x) && std::isinf(std::exp(std::abs(x)))) {
      tamper::floats(stack[1])[i] = NAN;
    }
  }
}

}  // namespace
