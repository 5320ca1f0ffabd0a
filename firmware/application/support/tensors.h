// A method's inputs and outputs, as model.h describes them.
#pragma once

#include <executorch/runtime/executor/method.h>

#include "model.h"

namespace hil {

// The elements are in the dim order of the input or output that they are for.
struct TensorData {
  const void* data;
  int32_t shape[model::kMostDimensions];
};

// Copies `given` into the method's planned memory.
executorch::runtime::Error set_input(executorch::runtime::Method& method, size_t input,
                                     const TensorData& given);

// Keeps the outputs of model::kFeedback, each in the scale and dim order of its input.
void save_feedback(const executorch::runtime::Method& method);

// Sets the inputs of model::kFeedback to what was last saved.
executorch::runtime::Error restore_feedback(executorch::runtime::Method& method);

}  // namespace hil
