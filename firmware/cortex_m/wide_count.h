// A 64-bit count from a 32-bit counter, without an interrupt: a slower second clock says how
// often the counter wrapped, and whether it ran at all.
#pragma once

#include <cstdint>

#include "port.h"

namespace hil {

// `counted` is the counter's advance modulo 2^32. `expected` is the second clock's advance in
// the counter's ticks, good to within `tolerance`.
constexpr port::Count wide_count(uint32_t counted, uint64_t expected, uint64_t tolerance) {
  constexpr uint64_t kWrap = uint64_t{1} << 32;
  const uint64_t wraps = expected > counted ? (expected - counted + kWrap / 2) / kWrap : 0;
  const uint64_t ticks = wraps * kWrap + counted;
  const uint64_t difference = ticks > expected ? ticks - expected : expected - ticks;
  return {ticks, difference <= tolerance && tolerance < kWrap / 2};
}

static_assert(wide_count(uint32_t{0x100} - uint32_t{0xFFFFFF00}, 500, 100).ticks == 512);
static_assert(wide_count(5, (uint64_t{3} << 32) - 20, 100).ticks == (uint64_t{3} << 32) + 5);
static_assert(!wide_count(0, 1000000, 100).valid, "a stopped counter");
static_assert(!wide_count(800000, 1000000, 20000).valid, "a slow counter");

}  // namespace hil
