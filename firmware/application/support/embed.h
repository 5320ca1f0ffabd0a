#pragma once

#include <cstdint>

// Puts a file of this project into the image, from `name` up to `name_end`, aligned to 16 bytes.
// The symbols are local to the source file, so every model may use the same names.
#define HIL_EMBED(name, file)                                                                   \
  asm(".pushsection .rodata." #name ", \"a\"\n.balign 16\n" #name ":\n.incbin \"" HIL_EMBED_DIR \
      "/" file "\"\n" #name "_end:\n.popsection");                                              \
  extern "C" const uint8_t name[], name##_end[]
