// Makes a null pointer fault, where address 0 is memory.
#pragma once

#include <cstdint>

namespace hil {

struct Mpu {
  static constexpr uint32_t kEnabledOverDefaultMap = 5;
  static constexpr uint32_t kRegionEnabled = 1, kRegionGranule = 32;
  // An SDK uses the first few of the eight regions.
  static constexpr uint32_t kFirstGuardRegion = 6, kRegions = 8;

  uint32_t type, control, number, base, limit;
};

inline volatile Mpu& mpu() { return *reinterpret_cast<volatile Mpu*>(0xE000ED90); }

// Call it once nothing else will set up the MPU. That cannot deny privileged code a region, but it
// refuses any access that two regions match.
inline void guard_null() {
  constexpr uint32_t kGuardedBytes = 64 << 10;
  for (uint32_t region = Mpu::kFirstGuardRegion; region < Mpu::kRegions; ++region) {
    mpu().number = region;
    mpu().base = 0;
    mpu().limit = (kGuardedBytes - Mpu::kRegionGranule) | Mpu::kRegionEnabled;
  }
  if (mpu().control == 0) mpu().control = Mpu::kEnabledOverDefaultMap;
  asm volatile("dsb\n isb" ::: "memory");
}

}  // namespace hil
