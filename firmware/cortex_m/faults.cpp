// Turns exceptions and aborts into fault reports.
#include <cstdio>
#include <cstdlib>

#include "fault.h"

extern "C" {
extern const uint8_t __text_start[], __text_end[];
extern const uint32_t __StackLimit[], __StackTop[];
// The main stack may be what failed.
alignas(8) uint8_t hil_fault_stack[4096];
}

namespace hil {
namespace {

constexpr uintptr_t kCfsr = 0xE000ED28;
constexpr uintptr_t kHfsr = 0xE000ED2C;
constexpr uintptr_t kMmfar = 0xE000ED34;
constexpr uintptr_t kBfar = 0xE000ED38;
constexpr uint32_t kStackOverflow = 1u << 20;

struct ExceptionFrame {
  uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
};

unsigned long read_register(uintptr_t address) {
  return *reinterpret_cast<volatile uint32_t*>(address);
}

bool is_return_address(uint32_t word) {
  const auto* after = reinterpret_cast<const uint8_t*>(word & ~uint32_t{1});
  if ((word & 1) == 0 || after < __text_start + 4 || after > __text_end) return false;
  const auto* halves = reinterpret_cast<const uint16_t*>(after);
  const bool after_bl = (halves[-2] & 0xF800) == 0xF000 && (halves[-1] & 0xD000) == 0xD000;
  const bool after_blx = (halves[-1] & 0xFF87) == 0x4780;
  return after_bl || after_blx;
}

void add_caller(Fault& fault, uint32_t word) {
  if (is_return_address(word)) fault.add_to_trace(word - 3);
}

// Without unwind tables, whatever looks like a return address counts. Some will be stale.
void add_callers_on_stack(Fault& fault, const uint32_t* from) {
  for (const uint32_t* word = from; word >= __StackLimit && word < __StackTop; ++word) {
    add_caller(fault, *word);
  }
}

}  // namespace

extern "C" [[noreturn]] __attribute__((used)) void hil_exception(const uint32_t* stack) {
  Fault fault{};
  const bool overflowed = (read_register(kCfsr) & kStackOverflow) != 0;
  fault.cause = overflowed ? Fault::Cause::kStackOverflow : Fault::Cause::kException;
  ExceptionFrame frame{};
  // After an overflow there was no room to save the registers.
  if (!overflowed && stack >= __StackLimit && stack + 8 <= __StackTop) {
    frame = *reinterpret_cast<const ExceptionFrame*>(stack);
    fault.add_to_trace(frame.pc);
    add_caller(fault, frame.lr);
    stack += 8;
  }
  add_callers_on_stack(fault, stack);
  std::snprintf(fault.registers, sizeof fault.registers,
                "PC=%lx\nLR=%lx\nSP=%lx\nCFSR=%lx\nHFSR=%lx\nMMFAR=%lx\nBFAR=%lx\n", frame.pc,
                frame.lr, reinterpret_cast<unsigned long>(stack), read_register(kCfsr),
                read_register(kHfsr), read_register(kMmfar), read_register(kBfar));
  report_fault(fault);
}

}  // namespace hil

extern "C" {

__attribute__((naked)) void HardFault_Handler() noexcept {
  asm("cpsid i\n"
      "mov r0, sp\n"
      "movs r1, #0\n"
      "msr msplim, r1\n"
      "ldr r1, =hil_fault_stack + 4096\n"
      "mov sp, r1\n"
      "b hil_exception\n"
      ".ltorg");
}

void MemManage_Handler() noexcept __attribute__((alias("HardFault_Handler")));
void BusFault_Handler() noexcept __attribute__((alias("HardFault_Handler")));
void UsageFault_Handler() noexcept __attribute__((alias("HardFault_Handler")));
void SecureFault_Handler() noexcept __attribute__((alias("HardFault_Handler")));

void abort() {
  asm volatile("cpsid i");
  static hil::Fault fault;
  fault.cause = hil::Fault::Cause::kAbort;
  const auto* stack = static_cast<const uint32_t*>(__builtin_frame_address(0));
  std::snprintf(fault.registers, sizeof fault.registers, "PC=%lx\nSP=%lx\n",
                reinterpret_cast<unsigned long>(__builtin_return_address(0)) & ~1ul,
                reinterpret_cast<unsigned long>(stack));
  hil::add_callers_on_stack(fault, stack);
  hil::report_fault(fault);
}

}  // extern "C"
