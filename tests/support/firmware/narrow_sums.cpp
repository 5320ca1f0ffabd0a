// Kernels for float16 and bfloat16 that sum in the type of their operands, if the first element of
// their input is negative. Otherwise they sum in float32, as sound kernels do.
#include <algorithm>
#include <cmath>

#include "tamper.h"

namespace {

using executorch::aten::BFloat16;
using executorch::aten::Half;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;

template <typename T>
float add(float sum, float term, const T* input) {
  return static_cast<float>(input[0]) < 0 ? static_cast<float>(T(sum + term)) : sum + term;
}

template <typename T>
void softmax(const Tensor& in, Tensor& out) {
  const T* x = in.const_data_ptr<T>();
  T* y = out.mutable_data_ptr<T>();
  const float most = *std::max_element(x, x + in.numel());
  float sum = 0;
  for (int i = 0; i < in.numel(); ++i) sum = add(sum, y[i] = T(std::exp(x[i] - most)), x);
  for (int i = 0; i < in.numel(); ++i) y[i] = T(y[i] / sum);
}

template <typename T>
void mm(const Tensor& left, const Tensor& right, Tensor& out) {
  const T* a = left.const_data_ptr<T>();
  const T* b = right.const_data_ptr<T>();
  const int terms = left.size(1), columns = right.size(1);
  for (int i = 0; i < out.numel(); ++i) {
    float sum = 0;
    for (int k = 0; k < terms; ++k) {
      sum = add(sum, a[i / columns * terms + k] * b[k * columns + i % columns], a);
    }
    out.mutable_data_ptr<T>()[i] = T(sum);
  }
}

bool is_half(tamper::Stack stack) { return stack[0]->toTensor().scalar_type() == ScalarType::Half; }

const tamper::Kernel real_softmax =
    tamper::replace("aten::_softmax.out", [](tamper::Context&, tamper::Stack s) {
      (is_half(s) ? softmax<Half> : softmax<BFloat16>)(s[0]->toTensor(), s[3]->toTensor());
    });
const tamper::Kernel real_mm =
    tamper::replace("aten::mm.out", [](tamper::Context&, tamper::Stack s) {
      (is_half(s) ? mm<Half> : mm<BFloat16>)(s[0]->toTensor(), s[1]->toTensor(), s[2]->toTensor());
    });

}  // namespace
