// The program that `--embed` puts in the image, as a product would.
#include "embedded.h"

#include "embedded_config.h"

#if HIL_EMBEDDED
asm(".pushsection .rodata.hil_embedded, \"a\"\n"
    ".balign 16\n"
    "hil_embedded_start:\n"
    ".incbin \"" HIL_GENERATED_DIR
    "/program.pte\"\n"
    "hil_embedded_end:\n"
    ".popsection");
extern "C" const uint8_t hil_embedded_start[], hil_embedded_end[];
#endif

hil::Bytes hil::embedded_program() {
#if HIL_EMBEDDED
  return {hil_embedded_start, static_cast<size_t>(hil_embedded_end - hil_embedded_start)};
#else
  return {};
#endif
}
