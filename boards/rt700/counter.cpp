// Core cycles from SysTick, checked against the OS timer.
//
// DWT's cycle counter is not used: a debugger stops it when it detaches, and NXP reports that the
// Neutron library disturbs it. Neither touches SysTick, whose 24 bits an interrupt extends.
#include "counter.h"

#include "fsl_clock.h"
#include "fsl_ostimer.h"
#include "port.h"

namespace hil::port {
namespace {

constexpr uint32_t kBits = 24;
constexpr uint32_t kReload = (1u << kBits) - 1;
constexpr uint32_t kRunning =
    SysTick_CTRL_CLKSOURCE_Msk | SysTick_CTRL_TICKINT_Msk | SysTick_CTRL_ENABLE_Msk;

// The core's oscillator is trimmed to within 1 % of its target.
constexpr uint64_t kTolerancePercent = 2;
// For the OS timer's step, and for cache misses between the readings of the two clocks.
constexpr uint64_t kSlackMicroseconds = 20;

volatile uint32_t wraps = 0;
uint32_t core_hz = 0;

bool counter_intact() { return (SysTick->CTRL & kRunning) == kRunning && SysTick->LOAD == kReload; }

uint64_t cycles() {
  const uint32_t mask = DisableGlobalIRQ();
  const uint32_t before = SysTick->VAL;
  const uint32_t wrapped = (SCB->ICSR & SCB_ICSR_PENDSTSET_Msk) != 0;
  const uint32_t after = SysTick->VAL;
  const uint64_t periods = wraps + wrapped;
  EnableGlobalIRQ(mask);
  // SysTick counts down, and a period ends as it reaches 0.
  return periods << kBits | (-(wrapped ? after : before) & kReload);
}

}  // namespace

extern "C" void SysTick_Handler() { wraps = wraps + 1; }

void start_counter() {
  core_hz = CLOCK_GetCoreSysClkFreq();
  if (!counter_intact()) SysTick_Config(kReload + 1);
}

// The OS timer's Gray code is decoded later, because that takes a varying time.
Stamp now() { return {cycles(), OSTIMER_GetCurrentTimerRawValue(OSTIMER_CPU0)}; }

Count elapsed(const Stamp& start, const Stamp& end) {
  const uint64_t ticks = end.counter - start.counter;
  const uint64_t microseconds =
      OSTIMER_GrayToDecimal(end.second_clock) - OSTIMER_GrayToDecimal(start.second_clock);
  const uint64_t expected = microseconds * (core_hz / 1000) / 1000;
  const uint64_t difference = ticks > expected ? ticks - expected : expected - ticks;
  const uint64_t tolerance =
      expected * kTolerancePercent / 100 + kSlackMicroseconds * (core_hz / 1000000);
  return {ticks, difference <= tolerance && counter_intact()};
}

uint32_t milliseconds() { return static_cast<uint32_t>(cycles() / (core_hz / 1000)); }

uint32_t clock_hz() { return core_hz; }

}  // namespace hil::port
