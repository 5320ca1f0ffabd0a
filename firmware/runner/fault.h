// What a board's fault handlers report.
#pragma once

#include <cstdint>

namespace hil {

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

// Nothing else happens until the board is reset.
[[noreturn]] void report_fault(const Fault& fault);

}  // namespace hil
