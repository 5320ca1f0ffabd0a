// Inputs, and what the model returned for them when it passed its test. They run in order.
#pragma once

#include "application_config.h"

namespace hil {

struct Vector {
  std::array<model::Tensor, model::kInputs.size()> inputs;
  std::array<model::Tensor, model::kOutputs.size()> outputs;
};

extern const Vector kVectors[];
extern const size_t kVectorCount;
// Whether wrong code could match an output in all of them, as it could NaN or a constant.
extern const bool kVectorsAreWeak;

}  // namespace hil
