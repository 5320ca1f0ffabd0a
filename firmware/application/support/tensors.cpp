#include "tensors.h"

#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace hil {
namespace {

namespace et = executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using model::TensorInfo;

constexpr size_t saved_bytes(const model::Feedback& each) {
  return (model::kInputs[each.input].bytes + 7) / 8 * 8;
}

constexpr size_t kSavedBytes = [] {
  size_t total = 0;
  for (const model::Feedback& each : model::kFeedback) total += saved_bytes(each);
  return total;
}();

alignas(8) uint8_t saved[std::max<size_t>(kSavedBytes, 1)];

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
size_t place_in(const Tensor& from, const TensorInfo& to, size_t at) {
  size_t place = 0;
  for (size_t i = to.rank; i-- > 0;) {
    const size_t dimension = to.dim_order[i];
    place += at % to.shape[dimension] * from.strides()[dimension];
    at /= to.shape[dimension];
  }
  return place;
}

// Rounds as PyTorch does, so that the loop stays bit for bit the one that was tested.
void convert(const Tensor& output, const TensorInfo& from, const TensorInfo& to, uint8_t* result) {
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

et::Error set_input(et::Method& method, size_t input, const TensorData& given) {
  TensorInfo info = model::kInputs[input];
  if (info.dtype == model::Dtype::kFixed) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return method.set_input(method.get_input(input), input);
#pragma GCC diagnostic pop
  }
  std::copy_n(given.shape, model::kMostDimensions, info.shape);
  TensorImpl::StridesType strides[model::kMostDimensions];
  ET_CHECK_OK_OR_RETURN_ERROR(
      et::dim_order_to_stride(info.shape, info.dim_order, info.rank, strides));
  TensorImpl tensor(type_of(info), static_cast<ssize_t>(info.rank), info.shape,
                    const_cast<void*>(given.data), info.dim_order, strides);
  return method.set_input(Tensor(&tensor), input);
}

void save_feedback(const et::Method& method) {
  uint8_t* next = saved;
  for (const model::Feedback& each : model::kFeedback) {
    convert(method.get_output(each.output).toTensor(), model::kOutputs[each.output],
            model::kInputs[each.input], next);
    next += saved_bytes(each);
  }
}

et::Error restore_feedback(et::Method& method) {
  const uint8_t* next = saved;
  for (const model::Feedback& each : model::kFeedback) {
    TensorData state{next, {}};
    std::copy_n(model::kInputs[each.input].shape, model::kMostDimensions, state.shape);
    ET_CHECK_OK_OR_RETURN_ERROR(set_input(method, each.input, state));
    next += saved_bytes(each);
  }
  return et::Error::Ok;
}

}  // namespace hil
