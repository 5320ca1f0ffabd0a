#pragma once

namespace hil::port {

// Starts the cycle counter, or starts it again if other code has stopped or changed it.
void start_counter();

}  // namespace hil::port
