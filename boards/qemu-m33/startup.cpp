#include <algorithm>
#include <cstdint>

using Function = void (*)();

extern "C" {

extern uint8_t __StackLimit[], __StackTop[];
extern uint8_t __data_load[], __data_start[], __data_end[], __bss_start[], __bss_end[];
extern const Function __init_array_start[], __init_array_end[];
void* __dso_handle = nullptr;

void HardFault_Handler();
// C++ forbids calling main() by its name.
void run_main() asm("main");

void Reset_Handler() {
  constexpr uintptr_t kCpacr = 0xE000ED88;
  constexpr uint32_t kFullFpuAccess = 0xFu << 20;
  *reinterpret_cast<volatile uint32_t*>(kCpacr) = kFullFpuAccess;
  asm volatile("dsb\n isb\n msr msplim, %0" ::"r"(__StackLimit));
  std::copy_n(__data_load, __data_end - __data_start, __data_start);
  std::fill(__bss_start, __bss_end, 0);
  for (const Function* each = __init_array_start; each != __init_array_end; ++each) (*each)();
  run_main();
}

}  // extern "C"

// Interrupts stay masked and other faults escalate, so the table ends at HardFault.
__attribute__((section(".vectors"), used)) static const struct {
  void* stack;
  Function reset, nmi, hard_fault;
} kVectors = {__StackTop, Reset_Handler, HardFault_Handler, HardFault_Handler};
