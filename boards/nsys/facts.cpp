// Starts NXP's simulator, and says so. The host asks for the facts before it sends any program.
#include <cstdint>

#include "NeutronEnvConfig.h"
#include "log.h"
#include "port.h"
#include "simulator_paths.h"

// The one call that ExecuTorch's Neutron backend leaves to the application. 0 is success.
extern "C" int32_t neutronInit();
// Only the stand-in driver of the harness's own tests defines this.
extern "C" __attribute__((weak)) const char hil_stand_in_driver[];

namespace hil::port {
namespace {

const char* start_simulator() {
  storeNsysConfigPath(HIL_NSYS_CONFIG);
  storeFirmwarePath(HIL_NSYS_FIRMWARE);
  storeNsysPath(HIL_NSYS);
  if (const int32_t error = neutronInit()) {
    log::print("neutronInit failed with error %#x\n", error);
    return "npu=failed to start\n" HIL_NEUTRON_DRIVER;
  }
  if (hil_stand_in_driver != nullptr) return "npu=stand-in\n" HIL_NEUTRON_DRIVER;
  return "npu=simulated\n" HIL_NEUTRON_DRIVER;
}

}  // namespace

const char* facts() {
  static const char* const text = start_simulator();
  return text;
}

}  // namespace hil::port
