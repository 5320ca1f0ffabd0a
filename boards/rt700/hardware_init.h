#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Leaves LPUART0 running, the OS timer counting microseconds, and the NPU powered.
// Unless it may switch the supplies, the core stays at 250 MHz.
void start_hardware(bool may_switch_supplies);

#ifdef __cplusplus
}
#endif
