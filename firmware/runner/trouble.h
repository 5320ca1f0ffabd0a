// What the host is told when a program fails, or the runner cannot go on.
#pragma once

#include <cstdint>

#include "bytes.h"
#include "fault.h"
#include "pools.h"
#include "protocol.h"

// While the runtime is at work, points at the index of its instruction (-1 when loading). The host
// reads it through the probe to locate a hang.
extern "C" const volatile size_t* volatile hil_running_instruction;

namespace hil {

// The request being served.
extern Ticket current_ticket;

// Remembers the first pool that ran out during this request, and the least it should have held.
void note_exhausted(PoolId id, uint64_t needed);
void forget_exhausted();

// Writes a Trouble: the runtime's error code, the instruction, and the pool that ran out.
void put_trouble(Writer& body, uint32_t error);

}  // namespace hil
