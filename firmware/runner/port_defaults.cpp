// What a board gets if it does not provide the optional parts.
#include "port.h"
#include "sampler.h"
#include "stack.h"

#define HIL_DEFAULT __attribute__((weak))

namespace hil {

HIL_DEFAULT bool port::cache_pools(bool on) { return !on; }

HIL_DEFAULT void port::flush_data_cache() {}

HIL_DEFAULT bool sampler::start(uint32_t) { return false; }

HIL_DEFAULT void sampler::stop() {}

HIL_DEFAULT Bytes sampler::samples() { return {}; }

HIL_DEFAULT void stack::paint() {}

HIL_DEFAULT void stack::count_from_here() {}

HIL_DEFAULT uint32_t stack::used() { return 0; }

}  // namespace hil
