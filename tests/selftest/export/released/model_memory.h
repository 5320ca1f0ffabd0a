// The program, and the memory that it runs in.
#pragma once

#include <executorch/runtime/core/span.h>

#include "bytes.h"

namespace model {

extern executorch::runtime::Span<uint8_t> planned_arenas[];
extern uint8_t method_arena[];
extern uint8_t temp_arena[];

// Clears the arenas, and with them any state. Gives the program, where it must run from.
hil::Bytes prepare_memory();

}  // namespace model
