// In place of the MCUXpresso SDK: as little start-up as the model of the chip accepts.
#include "port.h"

#include <algorithm>

#include "chip.h"
#include "null_guard.h"
#include "trouble.h"

using Function = void (*)();

extern "C" {

extern uint8_t __StackTop[], __etext[], __data_start__[], __data_end__[];
extern uint8_t __bss_start__[], __bss_end__[], __NCACHE_REGION_START[], __NCACHE_REGION_SIZE[];
extern const Function __init_array_start[], __init_array_end[];
void* __dso_handle = nullptr;

void HardFault_Handler();
void run_main() asm("main");

void Reset_Handler() {
  std::copy_n(__etext, __data_end__ - __data_start__, __data_start__);
  std::fill(__bss_start__, __bss_end__, 0);
  for (const Function* each = __init_array_start; each != __init_array_end; ++each) (*each)();
  run_main();
}

}  // extern "C"

__attribute__((section(".flash_conf"), used)) static const char kFlashConfiguration[] = "FCFB";

__attribute__((section(".isr_vector"), used)) static const struct {
  void* stack;
  Function reset, nmi, hard_fault;
  uint32_t unused[9], load_address;
} kVectors = {__StackTop, Reset_Handler, HardFault_Handler, HardFault_Handler, {}, 0x28004000};

namespace hil::port {
namespace {

constexpr uintptr_t kStatus = 0x40110014, kData = 0x4011001C;
// A register that the chip lacks, through which a test gives orders.
constexpr uintptr_t kOrder = 0x404F1000;
enum Order : uint32_t { kWriteToNull = 1, kHangInInstruction7, kCachePools };
constexpr const char* kSdk = HIL_OPTION_NEW_SDK ? "25.09.00" : "25.06.00";

volatile uint32_t& at(uintptr_t address) { return *reinterpret_cast<volatile uint32_t*>(address); }

}  // namespace

void init() {
  const auto uncached = reinterpret_cast<uint32_t>(__NCACHE_REGION_START);
  const auto uncached_end = uncached + reinterpret_cast<uint32_t>(__NCACHE_REGION_SIZE);
  const uint32_t settings[][2] = {
      // The serial port's clocks, resets, pins and rate.
      {0x40001800, 7},
      {0x40001808, 4},
      {0x40001014, 1 << 30},
      {0x40000010, 0},
      {0x40000018, 0},
      {0x4000407C, 0x41},
      {0x40004080, 1},
      {0x40110010, 15 << 24 | 13},
      {0x40110018, 3 << 18},
      // The MPU and the cache, as the SDK leaves them.
      {0xE000EDC0, 0x44 << 8},
      {0xE000ED98, 1},
      {0xE000ED9C, uncached},
      {0xE000EDA0, (uncached_end - 32) | 1 << 1 | 1},
      {0xE000ED94, 7},
      {0x40033000, 1},
  };
  for (const auto& [address, value] : settings) at(address) = value;
  guard_null();
  chip_facts(kSdk);
}

size_t read(uint8_t* data, size_t) {
  if ((at(kStatus) & 1 << 19) != 0) at(kStatus) = 1 << 19;
  if ((at(kStatus) & 1 << 21) == 0) return 0;
  *data = static_cast<uint8_t>(at(kData));
  return 1;
}

void write(Bytes bytes) {
  for (size_t i = 0; i < bytes.size; ++i) at(kData) = bytes.data[i];
}

void begin_measuring() {
  static volatile size_t instruction;
  switch (at(kOrder)) {
    case kWriteToNull:
      at(at(kOrder + 4)) = 1;
      break;
    case kHangInInstruction7:
      instruction = 7;
      hil_running_instruction = const_cast<size_t*>(&instruction);
      for (;;) asm volatile("" ::: "memory");
    case kCachePools:
      cache_pools(true);
  }
}

void end_measuring() {}
bool set_baud(uint32_t) { return false; }
uint32_t milliseconds() { return 0; }
Stamp now() { return {}; }
Count elapsed(const Stamp&, const Stamp&) { return {0, false}; }
uint32_t clock_hz() { return 0; }
const char* facts() { return chip_facts(kSdk); }

}  // namespace hil::port
