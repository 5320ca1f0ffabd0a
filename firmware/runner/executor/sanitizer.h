// Runs one instruction, and checks that it changed only the memory that it may.
#pragma once

#include "loaded_program.h"

namespace hil::sanitizer {

// A tensor that an instruction uses, as the host describes it.
struct __attribute__((packed)) Use {
  static constexpr uint8_t kWritten = 1, kPoisoned = 2, kSummed = 4;

  uint32_t value;
  uint32_t capacity;
  uint8_t flags;
};

inline constexpr size_t kMaxUses = 400;

struct __attribute__((packed)) Findings {
  static constexpr uint8_t kChangedInput = 1, kPastOutput = 2, kChangedOther = 4;
  static constexpr uint8_t kChangedProgram = 8, kPastScratch = 16, kWroteNothing = 32;

  uint32_t checksum;  // Of the uses that are summed.
  uint8_t flags;
  uint32_t input, output;  // The values that the flags speak of.

  bool is_damage() const { return (flags & ~kWroteNothing) != 0; }
};

// To be called before the first step of a pass.
void begin(LoadedProgram& program);

et::Error step(LoadedProgram& program, Bytes uses, uint8_t poison, Findings& findings);

}  // namespace hil::sanitizer
