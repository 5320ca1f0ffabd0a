#include "chip.h"

#include <cstdint>
#include <cstdio>
#include <cstring>

#include "null_guard.h"
#include "port.h"

extern "C" const uint8_t __NCACHE_REGION_START[], __noncachedata_start__[];

namespace hil::port {
namespace {

constexpr uintptr_t kSystemCache = 0x40033000;  // XCACHE0.CCR
constexpr uint32_t kPushAndInvalidate = 0xFu << 24, kGo = 1u << 31;

constexpr uintptr_t kSiliconRevision = 0x400620C4;  // SYSCON3.SILICONREV_ID
constexpr uint32_t kRevisionB0 = 0xB0000;
constexpr char kFirstSdkForB0[] = "25.09";

// A debugger that starts the image in the boot ROM's place leaves this in DCRDR.
constexpr uintptr_t kDebuggerData = 0xE000EDF8;
constexpr uint32_t kStartedByDebugger = 0x44424753;

template <typename T = uint32_t>
volatile T& at(uintptr_t address) {
  return *reinterpret_cast<volatile T*>(address);
}

void synchronize() { asm volatile("dsb\n isb" ::: "memory"); }

}  // namespace

void flush_data_cache() {
  synchronize();
  at(kSystemCache) = at(kSystemCache) | kPushAndInvalidate | kGo;
  while ((at(kSystemCache) & kGo) != 0) {
  }
  at(kSystemCache) = at(kSystemCache) & ~kPushAndInvalidate;
  synchronize();
}

// Outside the uncached region, the pools' memory is write-back cached like the rest of the SRAM.
bool cache_pools(bool on) {
  const auto pools = reinterpret_cast<uintptr_t>(__NCACHE_REGION_START);
  const auto after_pools = reinterpret_cast<uintptr_t>(__noncachedata_start__);
  for (uint32_t region = 0; region < Mpu::kFirstGuardRegion; ++region) {
    mpu().number = region;
    const uintptr_t start = mpu().base & -Mpu::kRegionGranule;
    if (start != pools && start != after_pools) continue;
    if (on == (start == after_pools)) return true;
    flush_data_cache();
    mpu().base = mpu().base - start + (on ? after_pools : pools);
    synchronize();
    return true;
  }
  return false;
}

// B0's boot ROM leaves glitch and low-voltage resets armed, and older SDKs do not disarm them.
bool sdk_knows_silicon(const char* sdk_version) {
  return at(kSiliconRevision) < kRevisionB0 || std::strcmp(sdk_version, kFirstSdkForB0) >= 0;
}

const char* chip_facts(const char* sdk_version) {
  static char text[192];
  if (text[0] != '\0') return text;
  const bool by_debugger = at(kDebuggerData) == kStartedByDebugger;
  at(kDebuggerData) = 0;
  const unsigned long revision = (at(kSiliconRevision) >> 12 & 0xF0) | (at(kSiliconRevision) & 0xF);
  const int size = std::snprintf(text, sizeof text, "silicon=%02lX\n%s", revision,
                                 by_debugger ? "started_by=debugger\n" : "");
  if (!sdk_knows_silicon(sdk_version)) {
    std::snprintf(text + size, sizeof text - size,
                  "unfit=its %02lX silicon needs MCUXpresso SDK %s or later, and MCUX_SDK_DIR has "
                  "%s\n",
                  revision, kFirstSdkForB0, sdk_version);
  }
  return text;
}

}  // namespace hil::port
