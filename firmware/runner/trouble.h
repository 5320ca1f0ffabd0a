// What the host is told when a program fails, or the runner cannot go on.
#pragma once

#include <cstdint>

#include "bytes.h"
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

struct Fault {
  enum class Cause : uint8_t { kException = 1, kAbort = 2, kStackOverflow = 3, kHalted = 4 };

  Cause cause;
  // Lines of "name=value".
  char registers[192];
  // Addresses within instructions, innermost first.
  uint64_t trace[16];
  uint8_t depth;

  void add_to_trace(uintptr_t address) {
    if (depth < sizeof trace / sizeof *trace) trace[depth++] = address;
  }
};

// Reports the fault, and again to every request, until the board is reset.
[[noreturn]] void report_fault(const Fault& fault);

}  // namespace hil
