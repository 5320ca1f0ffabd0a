// Stands in for NXP's Neutron driver so that the backend links. It runs no model.
#include <stdint.h>

enum { kUnsupported = 3 | 1 << 3 };

// In the firmware archive, like the NPU's own code.
extern const uint32_t stand_in_npu_code[4];

int32_t neutronInit(void) {
  const int npu_powered = (*(volatile uint32_t*)0x4020F0B0 & 1u << 17) == 0;
  const int code_in_sram = (uintptr_t)stand_in_npu_code >> 24 == 0x20;
  return npu_powered && code_in_sram && stand_in_npu_code[3] == 4 ? 0 : kUnsupported;
}

int32_t neutronModelPrepare(const void* config, void** handle) { return kUnsupported; }
int32_t neutronModelUnprepare(void* handle) { return 0; }
int32_t neutronRunBlocking(void* handle, const void* data) { return kUnsupported; }
