// ExecuTorch's platform layer.
#include <executorch/runtime/platform/platform.h>

#include <cstdlib>

#include "log.h"
#include "port.h"

extern "C" {

void et_pal_init() {}

void et_pal_abort() { std::abort(); }

et_timestamp_t et_pal_current_ticks() {
  static const hil::port::Stamp first = hil::port::now();
  return hil::port::elapsed(first, hil::port::now()).ticks;
}

et_tick_ratio_t et_pal_ticks_to_ns_multiplier() {
  const uint32_t hz = hil::port::clock_hz();
  return hz != 0 ? et_tick_ratio_t{1000000000, hz} : et_tick_ratio_t{1, 1};
}

void et_pal_emit_log_message(et_timestamp_t, et_pal_log_level_t level, const char* filename,
                             const char*, size_t line, const char* message, size_t) {
  hil::log::print("%c %s:%u %s\n", static_cast<char>(level), filename, static_cast<unsigned>(line),
                  message);
}

// The runtime asks for memory here only when it was given no pool.
void* et_pal_allocate(size_t) { return nullptr; }

void et_pal_free(void*) {}

}  // extern "C"
