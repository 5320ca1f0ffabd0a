// Borrows SysTick, with a vector table of its own, so that it needs nothing from the board.
#include "sampler.h"

#include <algorithm>
#include <iterator>

#include "timing.h"
#include "trouble.h"

namespace hil::sampler {
namespace {

constexpr uintptr_t kControl = 0xE000E010, kReload = 0xE000E014, kValue = 0xE000E018;
constexpr uintptr_t kEnableInterrupts = 0xE000E100, kDisableInterrupts = 0xE000E180;
constexpr uintptr_t kInterruptState = 0xE000ED04, kVectorTable = 0xE000ED08;
constexpr uint32_t kCounting = 0b101, kInterrupting = 0b111;
constexpr uint32_t kClearPendingSysTick = 1u << 25;
constexpr uint32_t kLongestReload = (1u << 24) - 1;
constexpr size_t kSysTickVector = 15, kInterruptWords = 16, kFramePc = 6;

volatile uint32_t& at(uintptr_t address) { return *reinterpret_cast<volatile uint32_t*>(address); }

alignas(2048) uint32_t vectors[512];
Sample taken[6144];
volatile size_t count = 0;
uint32_t mean_reload = 0;
uint32_t noise = 0;

struct {
  uint32_t control, reload, vector_table, masked;
  uint32_t enabled[kInterruptWords];
} borrowed;

// Uneven, so that the samples cannot fall in step with a loop.
uint32_t next_reload() {
  noise = noise * 1664525 + 1013904223;
  return mean_reload / 2 + (noise >> 8) % mean_reload;
}

void restart_systick(uint32_t reload, uint32_t control) {
  at(kControl) = 0;
  at(kReload) = reload;
  at(kValue) = 0;
  at(kInterruptState) = kClearPendingSysTick;
  at(kControl) = control;
}

void known_work() { port::spin(2000); }

}  // namespace

extern "C" __attribute__((used)) void hil_take_sample(const uint32_t* frame) {
  at(kReload) = next_reload();
  const volatile size_t* running = hil_running_instruction;
  if (running == nullptr || count == std::size(taken)) return;
  taken[count] = {frame[kFramePc], *running};
  count = count + 1;
}

extern "C" __attribute__((naked)) void hil_sample_handler() {
  asm("tst lr, #4\n"
      "ite eq\n"
      "mrseq r0, msp\n"
      "mrsne r0, psp\n"
      "b hil_take_sample");
}

bool start(uint32_t period) {
  const uint64_t counts = Stopwatch().time(known_work).ticks;
  port::begin_measuring();
  asm volatile("mrs %0, primask\n cpsid i" : "=r"(borrowed.masked)::"memory");
  borrowed.control = at(kControl);
  borrowed.reload = at(kReload);
  borrowed.vector_table = at(kVectorTable);
  // A board that runs with interrupts masked has no handlers for those that it enabled.
  for (size_t i = 0; i < kInterruptWords; ++i) {
    borrowed.enabled[i] = borrowed.masked != 0 ? at(kEnableInterrupts + 4 * i) : 0;
    if (borrowed.enabled[i] != 0) at(kDisableInterrupts + 4 * i) = borrowed.enabled[i];
  }

  // The board's counts need not be SysTick's: an emulator counts instructions.
  restart_systick(kLongestReload, kCounting);
  known_work();
  const uint64_t systicks = kLongestReload - at(kValue);
  const uint64_t reload = period * systicks / std::max<uint64_t>(counts, 1);
  mean_reload = static_cast<uint32_t>(std::clamp<uint64_t>(reload, 2, kLongestReload / 2));

  std::copy_n(reinterpret_cast<const uint32_t*>(borrowed.vector_table), std::size(vectors),
              vectors);
  vectors[kSysTickVector] = reinterpret_cast<uintptr_t>(hil_sample_handler);
  count = 0;
  noise = 1;
  asm volatile("dsb" ::: "memory");
  at(kVectorTable) = reinterpret_cast<uintptr_t>(vectors);
  restart_systick(next_reload(), kInterrupting);
  asm volatile("dsb\n isb\n cpsie i" ::: "memory");
  return true;
}

void stop() {
  asm volatile("cpsid i" ::: "memory");
  restart_systick(borrowed.reload, borrowed.control);
  at(kVectorTable) = borrowed.vector_table;
  for (size_t i = 0; i < kInterruptWords; ++i) {
    if (borrowed.enabled[i] != 0) at(kEnableInterrupts + 4 * i) = borrowed.enabled[i];
  }
  asm volatile("dsb\n isb\n msr primask, %0" ::"r"(borrowed.masked) : "memory");
  port::end_measuring();
}

Bytes samples() { return {reinterpret_cast<const uint8_t*>(taken), count * sizeof(Sample)}; }

}  // namespace hil::sampler
