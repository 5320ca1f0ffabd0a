#pragma once

namespace hil {

// Reports fatal signals as faults. SIGUSR1 stands in for a debugger halting the core.
void catch_faults();

}  // namespace hil
