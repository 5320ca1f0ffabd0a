// The verdict, and all else that is printed.
#pragma once

#include "application_config.h"
#include "log.h"
#include "port.h"

namespace hil {

// Each says what differs, if anything does. The same kernels give the same bits.
bool is_the_tested_program();
bool is_as_tested(size_t output, const model::Tensor& tested);

void print_vector(size_t number, bool passed, port::Count time);

// Prints PASSED or FAILED, which is the line that `et-hil` waits for. It is PASSED WEAKLY if
// there was nothing to compare.
[[noreturn]] void finish(bool passed);

// Fails, and names `what`, unless there is no error.
void require(int error, const char* what);

}  // namespace hil
