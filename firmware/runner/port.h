// What a board provides to the runner.
#pragma once

#include <cstddef>
#include <cstdint>

#include "bytes.h"

namespace hil::port {

// Every board starts its serial port at this rate; the host may then ask for another.
inline constexpr uint32_t kBootBaud = 115200;

// Brings up clocks, serial port, counters and accelerator. Static constructors have run.
void init();

// Takes the bytes that have arrived; 0 if none. May wait for some, unless set_baud() can
// succeed. Fault handlers call read() and write() too, so both must work without interrupts.
size_t read(uint8_t* data, size_t capacity);

// Returns once the last bit has left, so that no traffic falls into a timed window.
void write(Bytes bytes);

// Changes the rate, or returns false and leaves it.
bool set_baud(uint32_t baud);

// A free-running clock for timeouts. It may wrap.
uint32_t milliseconds();

// Bracket the timed windows: mask the serial interrupt, and restart counters that were stopped.
void begin_measuring();
void end_measuring();

// A reading of the counter and of an independent second clock.
struct Stamp {
  uint64_t counter;
  uint64_t second_clock;
};

struct Count {
  uint64_t ticks;
  bool valid;  // Whether the two clocks agree.
};

// Takes the same time at every call, so that its cost can be removed.
Stamp now();
Count elapsed(const Stamp& start, const Stamp& end);

// Counts in a second, at the clock really in use; 0 if counts are no measure of time.
uint32_t clock_hz();

// Lines of "key=value", such as the versions of drivers, recorded with every result.
const char* facts();

// The next two are optional, for a board with a data cache.

// Whether the core reaches the pools through its cache. Returns whether that is now so.
bool cache_pools(bool on);

// Writes the cache back and empties it. Comes before the probe, which cannot see it, uses a pool.
void flush_data_cache();

// The next two come from cortex_m/ on those CPUs.

// The image as it was flashed.
Bytes image();

// Runs a loop of two instructions an iteration, to check the counter against.
void spin(uint32_t iterations);

}  // namespace hil::port
