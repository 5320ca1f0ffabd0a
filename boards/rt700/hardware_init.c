// Pins, supplies and clocks, in the order of NXP's own NPU applications.
#include "hardware_init.h"

#include "board.h"
#include "clock_config.h"
#include "fsl_iopctl.h"
#include "fsl_ostimer.h"
#include "fsl_power.h"
#include "pmic_support.h"

static void route_serial_pins(void) {
  RESET_ClearPeripheralReset(kIOPCTL0_RST_SHIFT_RSTn);
  const uint32_t flexcomm0 = IOPCTL_FUNC1;
  IOPCTL_PinMuxSet(0, 31, flexcomm0 | IOPCTL_INBUF_EN);  // RX
  IOPCTL_PinMuxSet(1, 0, flexcomm0);                     // TX
}

#if HIL_OPTION_CLOCK_MHZ == 325
static void start_core_clock(bool may_switch_supplies) {
  if (!may_switch_supplies) {
    BOARD_BootClockRUN();
    return;
  }
  RESET_ClearPeripheralReset(kIOPCTL1_RST_SHIFT_RSTn);
  IOPCTL1->PMIC_I2C_SCL |= IOPCTL1_PMIC_I2C_SCL_IBENA_MASK | IOPCTL1_PMIC_I2C_SCL_ODENA_MASK;
  IOPCTL1->PMIC_I2C_SDA |= IOPCTL1_PMIC_I2C_SDA_IBENA_MASK | IOPCTL1_PMIC_I2C_SDA_ODENA_MASK;
  BOARD_InitPmic();
  // In microvolts. It reaches the core only through jumpers JP1 and JP3.
  BOARD_SetPmicVdd2Voltage(1100000);
  // The on-chip regulators go off only once the PMIC is up to its voltage.
  POWER_SetVddnSupplySrc(kVddSrc_PMIC);
  POWER_SetVdd1SupplySrc(kVddSrc_PMIC);
  POWER_SetVdd2SupplySrc(kVddSrc_PMIC);
  POWER_ApplyPD();
  BOARD_BootClockHSRUN();
}
#elif HIL_OPTION_CLOCK_MHZ == 250
static void start_core_clock(bool may_switch_supplies) {
  (void)may_switch_supplies;
  BOARD_BootClockRUN();
}
#else
#error "The option clock_mhz must be 250 or 325"
#endif

// From the crystal, so that it is independent of the oscillator that drives the core.
static void start_os_timer(void) {
  CLOCK_AttachClk(kOSC_CLK_to_OSTIMER);
  CLOCK_SetClkDiv(kCLOCK_DivOstimerClk, BOARD_XTAL_SYS_CLK_HZ / 1000000);
  OSTIMER_Init(OSTIMER_CPU0);
}

void start_hardware(bool may_switch_supplies) {
  route_serial_pins();
  BOARD_InitAHBSC();  // Opens SRAM to the NPU.
  BOARD_ConfigMPU();
  start_core_clock(may_switch_supplies);
  BOARD_InitDebugConsole();
  POWER_DisablePD(kPDRUNCFG_APD_NPU);
  POWER_DisablePD(kPDRUNCFG_PPD_NPU);
  POWER_ApplyPD();
  start_os_timer();
}
