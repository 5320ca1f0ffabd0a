#include <cstdlib>

#include "log.h"
#include "pools.h"
#include "port.h"
#include "requests.h"
#include "server.h"

namespace hil {
namespace {

// A new baud rate is given up unless a sound frame arrives at it within this time.
constexpr uint32_t kBaudTrialMilliseconds = 1000;

Server server;

void require_aligned_pools() {
  for (size_t i = 0; i < kPoolCount; ++i) {
    if (reinterpret_cast<uintptr_t>(pool(static_cast<PoolId>(i)).data) % kAlignment != 0) {
      log::print("A pool is not aligned to 16 bytes: check .hil_pools in the linker script.\n");
      std::abort();
    }
  }
}

[[noreturn]] void serve_for_ever() {
  static uint8_t received[1024];
  bool baud_on_trial = false;
  uint32_t trial_start = 0;
  for (;;) {
    const size_t count = port::read(received, sizeof received);
    for (size_t i = 0; i < count; ++i) {
      if (!server.push(received[i])) continue;
      const uint32_t baud = take_requested_baud();
      baud_on_trial = baud != 0 && port::set_baud(baud);
      if (baud_on_trial) trial_start = port::milliseconds();
    }
    if (baud_on_trial && port::milliseconds() - trial_start > kBaudTrialMilliseconds) {
      port::set_baud(port::kBootBaud);
      baud_on_trial = false;
    }
  }
}

}  // namespace
}  // namespace hil

int main() {
  hil::port::init();
  hil::require_aligned_pools();
  hil::image_digest();  // Takes a while for a large image, so it is done before anyone waits.
  hil::send(hil::Kind::kBooted, {});
  hil::serve_for_ever();
}
