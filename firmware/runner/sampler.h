// Samples the program counter while an instruction of a program runs. cortex_m/ has it.
#pragma once

#include <cstdint>

#include "bytes.h"

namespace hil::sampler {

struct Sample {
  uint32_t address;
  uint32_t instruction;
};

// Forgets earlier samples. `period` is the mean, in the board's counts. False if it cannot sample.
// Until stop(), counts mean nothing.
bool start(uint32_t period);
void stop();

// As many as there was room for.
Bytes samples();

}  // namespace hil::sampler
