// The CMSDK UART and timer of QEMU's mps2-an505.
#include "port.h"

#include "null_guard.h"
#include "wide_count.h"

namespace hil::port {
namespace {

struct Uart {
  uint32_t data, state, control, interrupts, baud_divider;
};
struct Timer {
  uint32_t control, value, reload;
};

template <typename T>
volatile T& at(uintptr_t address) {
  return *reinterpret_cast<volatile T*>(address);
}

constexpr uintptr_t kUart = 0x50200000;
constexpr uintptr_t kTimer = 0x50000000;
constexpr uintptr_t kCounter100Hz = 0x50302014;
constexpr uintptr_t kEnableInterrupts = 0xE000E104;  // For interrupts 32 to 63.
constexpr uintptr_t kClearPending = 0xE000E284;
constexpr uint32_t kUartReceiveInterrupt = 1;  // Number 32.

constexpr uint32_t kTransmitFull = 1, kReceiveFull = 2;
constexpr uint32_t kTransmitEnable = 1, kReceiveEnable = 2, kReceiveInterruptEnable = 8;

// The timer runs at 20 MHz of virtual time, and `-icount shift=10` gives an instruction 1024 ns.
constexpr uint32_t kTimerHz = 20000000;
constexpr uint64_t kTimerNanoseconds = 1000000000 / kTimerHz;
constexpr uint64_t kInstructionNanoseconds = 1024;
constexpr uint64_t kTicksPerSlowTick = kTimerHz / 100;

}  // namespace

void init() {
  guard_null();
  // The interrupt is never taken. It only ends a WFI, so that an idle board costs the host nothing.
  asm volatile("cpsid i");
  at<uint32_t>(kEnableInterrupts) = kUartReceiveInterrupt;
  at<Uart>(kUart).baud_divider = kTimerHz / kBootBaud;
  at<Uart>(kUart).control = kTransmitEnable | kReceiveEnable | kReceiveInterruptEnable;
  // QEMU starts to deliver waiting bytes only once the data register has been read.
  static_cast<void>(at<Uart>(kUart).data + 0);
  at<Timer>(kTimer).reload = UINT32_MAX;
  at<Timer>(kTimer).control = 1;
}

size_t read(uint8_t* data, size_t) {
  at<Uart>(kUart).interrupts = kReceiveFull;
  at<uint32_t>(kClearPending) = kUartReceiveInterrupt;
  if ((at<Uart>(kUart).state & kReceiveFull) == 0) {
    uint32_t exception = 0;
    asm volatile("mrs %0, ipsr" : "=r"(exception));
    // In a fault handler the interrupt's priority is too low to end a WFI.
    if (exception == 0) asm volatile("wfi");
    return 0;
  }
  *data = static_cast<uint8_t>(at<Uart>(kUart).data);
  return 1;
}

void write(Bytes bytes) {
  if ((at<Uart>(kUart).control & kTransmitEnable) == 0) init();  // A fault before main().
  for (size_t i = 0; i < bytes.size; ++i) {
    at<Uart>(kUart).data = bytes.data[i];
    while ((at<Uart>(kUart).state & kTransmitFull) != 0) {
    }
  }
}

bool set_baud(uint32_t) { return false; }

uint32_t milliseconds() { return at<uint32_t>(kCounter100Hz) * 10; }

void begin_measuring() {}

void end_measuring() {}

Stamp now() { return {~at<Timer>(kTimer).value, at<uint32_t>(kCounter100Hz)}; }

Count elapsed(const Stamp& start, const Stamp& end) {
  const auto slow_ticks = static_cast<uint32_t>(end.second_clock - start.second_clock);
  const Count timer = wide_count(static_cast<uint32_t>(end.counter - start.counter),
                                 slow_ticks * kTicksPerSlowTick, 2 * kTicksPerSlowTick);
  return {(timer.ticks * kTimerNanoseconds + kInstructionNanoseconds / 2) / kInstructionNanoseconds,
          timer.valid};
}

uint32_t clock_hz() { return 0; }

const char* facts() { return ""; }

}  // namespace hil::port
