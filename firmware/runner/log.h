// The device's log. It is held in RAM and leaves inside the next reply, so that there is one
// writer on the serial port and nothing is sent while a measurement runs.
#pragma once

#include "bytes.h"

namespace hil::log {

inline constexpr size_t kCapacity = 2048;

void write(Bytes text);
void print(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Drops what is logged while it lives.
struct Mute {
  Mute();
  ~Mute();
};

// Empties the log. The bytes stay valid until the next write.
Bytes take();

}  // namespace hil::log
