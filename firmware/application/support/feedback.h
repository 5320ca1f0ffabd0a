// Turns an output into the input that it feeds. Only model.cpp includes it.
#pragma once

#include <executorch/runtime/core/exec_aten/exec_aten.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "../generated/model_config.h"
#include "../model.h"

namespace HIL_MODEL {
namespace {

using executorch::aten::ScalarType;
using RuntimeTensor = executorch::aten::Tensor;

ScalarType type_of(const TensorInfo& info) { return static_cast<ScalarType>(info.dtype); }

// Calls `use` with a pointer of the elements' type: one that can be quantized, or float.
template <typename Use>
void with_elements(const TensorInfo& info, void* data, Use use) {
  if (type_of(info) == ScalarType::Char) return use(static_cast<int8_t*>(data));
  if (type_of(info) == ScalarType::Byte) return use(static_cast<uint8_t*>(data));
  if (type_of(info) == ScalarType::Short) return use(static_cast<int16_t*>(data));
  use(static_cast<float*>(data));
}

// Where the element that lies at `at` in `to` lies in `from`.
size_t place_in(const RuntimeTensor& from, const TensorInfo& to, size_t at) {
  size_t place = 0;
  for (size_t i = to.rank; i-- > 0;) {
    const size_t dimension = to.dim_order[i];
    place += at % to.shape[dimension] * from.strides()[dimension];
    at /= to.shape[dimension];
  }
  return place;
}

// Rounds as PyTorch does, so that the loop stays bit for bit the one that was tested.
void convert(const RuntimeTensor& output, const TensorInfo& from, const TensorInfo& to,
             uint8_t* result) {
  const bool same_meaning =
      from.dtype == to.dtype && from.scale == to.scale && from.zero_point == to.zero_point;
  const auto scale = static_cast<float>(from.scale), inverse = static_cast<float>(1 / to.scale);
  const size_t size = output.element_size();
  for (size_t i = 0; i < static_cast<size_t>(output.numel()); ++i) {
    const size_t place = place_in(output, to, i);
    if (same_meaning) {
      std::memcpy(result + i * size, output.const_data_ptr<uint8_t>() + place * size, size);
      continue;
    }
    float value = 0;
    with_elements(from, output.mutable_data_ptr(), [&](auto* elements) {
      value = static_cast<float>(elements[place] - from.zero_point) * scale;
    });
    if (to.minimum != to.maximum) {
      value = std::clamp<float>(std::rint(value * inverse) + to.zero_point, to.minimum, to.maximum);
    }
    with_elements(to, result, [&](auto* elements) { elements[i] = value; });
  }
}

}  // namespace
}  // namespace HIL_MODEL
