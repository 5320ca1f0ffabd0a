// Start-up, the serial port on LPUART0, and what the board says of itself.
#include "port.h"

#include <cstdio>

#include "chip.h"
#include "counter.h"
#include "fsl_clock.h"
#include "fsl_lpuart.h"
#include "hardware_init.h"
#include "log.h"
#include "null_guard.h"

#ifdef HIL_NEUTRON_DRIVER
// The one call that ExecuTorch's Neutron backend leaves to the application. 0 is success.
extern "C" int32_t neutronInit();
// Only the stand-in driver of the harness's own tests defines this.
extern "C" __attribute__((weak)) const char hil_stand_in_driver[];
#endif

namespace hil::port {
namespace {

// The receiver's own FIFO lasts 80 microseconds at 1 Mbaud.
uint8_t received[8192];
uint32_t received_count = 0;
uint32_t taken_count = 0;

char all_facts[384];

// A byte that finds no room is dropped: its frame fails the checksum and is sent again.
void empty_fifo() {
  while ((LPUART0->STAT & LPUART_STAT_RDRF_MASK) != 0) {
    const uint8_t byte = LPUART_ReadByte(LPUART0);
    if (received_count - taken_count < sizeof received) {
      received[received_count++ % sizeof received] = byte;
    }
  }
  // The receiver stores nothing more until an overrun is acknowledged.
  if ((LPUART0->STAT & LPUART_STAT_OR_MASK) != 0) {
    LPUART_ClearStatusFlags(LPUART0, kLPUART_RxOverrunFlag);
  }
}

// Returns lines for facts().
const char* start_npu() {
#ifdef HIL_NEUTRON_DRIVER
  if (const int32_t error = neutronInit()) {
    log::print("neutronInit failed with error %#lx\n", error);
    return "npu=failed to start\n" HIL_NEUTRON_DRIVER;
  }
  if (hil_stand_in_driver != nullptr) return "npu=stand-in\n" HIL_NEUTRON_DRIVER;
  return "npu=ready\n" HIL_NEUTRON_DRIVER;
#else
  return "";
#endif
}

}  // namespace

extern "C" void LP_FLEXCOMM0_IRQHandler() {
  empty_fifo();
  SDK_ISR_EXIT_BARRIER;
}

void init() {
  start_hardware(sdk_knows_silicon(HIL_MCUX_SDK_VERSION));
  guard_null();
  set_baud(kBootBaud);
  start_counter();
  LPUART_EnableInterrupts(LPUART0, kLPUART_RxDataRegFullInterruptEnable);
  EnableIRQ(LP_FLEXCOMM0_IRQn);
  std::snprintf(all_facts, sizeof all_facts, "mcux_sdk=%s\ncounter=SysTick\n%s%s",
                HIL_MCUX_SDK_VERSION, chip_facts(HIL_MCUX_SDK_VERSION), start_npu());
}

size_t read(uint8_t* data, size_t capacity) {
  size_t size = 0;
  // Interrupts are masked a byte at a time, so that the FIFO is never left for long.
  for (bool more = true; more && size < capacity;) {
    const uint32_t mask = DisableGlobalIRQ();
    if (taken_count == received_count) empty_fifo();
    more = taken_count != received_count;
    if (more) data[size++] = received[taken_count++ % sizeof received];
    EnableGlobalIRQ(mask);
  }
  return size;
}

void write(Bytes bytes) {
  if (bytes.size != 0) LPUART_WriteBlocking(LPUART0, bytes.data, bytes.size);
}

bool set_baud(uint32_t baud) {
  const uint32_t clock = CLOCK_GetLPFlexCommClkFreq(0);
  return baud != 0 && baud <= clock / 4 &&
         LPUART_SetBaudRate(LPUART0, baud, clock) == kStatus_Success;
}

void begin_measuring() {
  DisableIRQ(LP_FLEXCOMM0_IRQn);
  start_counter();
}

void end_measuring() { EnableIRQ(LP_FLEXCOMM0_IRQn); }

const char* facts() { return all_facts; }

}  // namespace hil::port
