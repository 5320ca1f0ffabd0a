#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// Leaves LPUART0 running, the OS timer counting microseconds, and the NPU powered.
void BOARD_InitHardware(void);

#ifdef __cplusplus
}
#endif
