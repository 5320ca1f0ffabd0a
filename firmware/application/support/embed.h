#pragma once

#include <cstdint>

// Puts a file of this project into the image, from `name` up to `name_end`, aligned to 16 bytes.
#define HIL_EMBED(name, file)                                                           \
  asm(".pushsection .rodata." #name ", \"a\"\n.balign 16\n" #name                       \
      ":\n.incbin \"" HIL_GENERATED_DIR "/../" file "\"\n" #name "_end:\n.popsection"); \
  extern "C" const uint8_t name[], name##_end[]
