#pragma once

#include "bytes.h"
#include "port.h"

namespace hil {

// Keeps the serial port quiet while it lives, and times calls without the timer's own cost.
class Stopwatch {
 public:
  Stopwatch();
  ~Stopwatch();
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  port::Count time(void (*work)()) const;

  // A few counts dearer than time().
  template <typename Work>
  port::Count time_closure(Work work) const {
    static Work* current;
    current = &work;
    const port::Count count = time([] { (*current)(); });
    current = nullptr;
    return count;
  }

 private:
  uint64_t own_cost_;
};

inline constexpr size_t kCountBytes = sizeof(uint64_t) + 1;

inline void put_count(Writer& reply, port::Count count) {
  reply.put(count.ticks);
  reply.put<uint8_t>(count.valid);
}

}  // namespace hil
