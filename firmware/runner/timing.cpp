#include "timing.h"

#include <algorithm>

#include "stack.h"

namespace hil {
namespace {

// One copy of this code serves calibration and measurement, so that both cost the same.
__attribute__((noinline)) port::Count time_call(void (*volatile work)()) {
  stack::count_from_here();
  const port::Stamp start = port::now();
  work();
  const port::Stamp end = port::now();
  return port::elapsed(start, end);
}

}  // namespace

Stopwatch::Stopwatch() : own_cost_(UINT64_MAX) {
  port::begin_measuring();
  for (int i = 0; i < 8; ++i) own_cost_ = std::min(own_cost_, time_call([] {}).ticks);
}

Stopwatch::~Stopwatch() { port::end_measuring(); }

port::Count Stopwatch::time(void (*work)()) const {
  const port::Count count = time_call(work);
  return {count.ticks - std::min(count.ticks, own_cost_), count.valid};
}

}  // namespace hil
