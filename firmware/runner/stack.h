// Measures how much stack an inference takes, by painting what is free. cortex_m/ has it.
#pragma once

#include <cstdint>

namespace hil::stack {

// Comes before the work. Like used(), it passes over the whole stack, and so empties a data cache.
void paint();

// Called by the function that starts the work, whose own callers are not counted.
void count_from_here();

// The most bytes since paint(); 0 if that cannot be measured.
uint32_t used();

}  // namespace hil::stack
