// A tanh that misbehaves on order: the first element of its input says how. The orders are named
// in tests/support/faults.py.
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "port.h"
#include "tamper.h"

namespace {

enum Order {
  kCallNull = 1001,
  kAbort,
  kOverflowStack,
  kHang,
  kCountCalls,
  kPrint,
  kMicrocodeMismatch,
  kRefuse,
  kFloodLog,
  kTakeTempMemory,
  kSpin,
  kWait,
  kWriteToNull,
  kReadNull,
};

volatile bool always = true;

__attribute__((noinline)) int planted_recursion(int depth) {
  volatile char frame[512];
  frame[0] = static_cast<char>(depth);
  return always ? planted_recursion(depth + 1) + frame[0] : 0;
}

__attribute__((noinline)) void planted_hang() {
  while (always) {
  }
}

__attribute__((noinline)) void planted_null_call() {
  void (*volatile nothing)() = nullptr;
  nothing();
  always = true;
}

__attribute__((noinline)) void planted_abort() {
  if (always) std::abort();
}

void wait(uint32_t milliseconds) {
#ifdef __linux__
  const timespec time{milliseconds / 1000, milliseconds % 1000 * 1000000};
  nanosleep(&time, nullptr);
#else
  for (const uint32_t start = hil::port::milliseconds();
       hil::port::milliseconds() - start < milliseconds;) {
  }
#endif
}

void planted_tanh(tamper::Context& context, tamper::Stack stack);
const tamper::Kernel real_tanh = tamper::replace("aten::tanh.out", planted_tanh);

void planted_tanh(tamper::Context& context, tamper::Stack stack) {
  static int calls = 0;
  // Input and output may share their memory.
  const int order = static_cast<int>(tamper::floats(stack[0])[0]);
  const auto amount = static_cast<uint32_t>(order > 1000 ? tamper::floats(stack[0])[1] : 0);
  real_tanh(context, stack);
  if (order == kCallNull) planted_null_call();
  if (order == kAbort) planted_abort();
  if (order == kOverflowStack) planted_recursion(0);
  if (order == kHang) planted_hang();
  if (order == kCountCalls) tamper::floats(stack[1])[0] = static_cast<float>(++calls);
  if (order == kPrint) std::puts("a library says hello");
  if (order == kMicrocodeMismatch) std::puts("Microcode version mismatch! 3.0.0 against 3.2.0");
  if (order == kRefuse) context.fail(executorch::runtime::Error::InvalidArgument);
  for (int i = 0; order == kFloodLog && i < 20000; ++i) std::puts("the same line, over and over");
  if (order == kTakeTempMemory && !context.allocate_temp(amount).ok()) planted_null_call();
  if (order == kSpin) hil::port::spin(amount);
  if (order == kWait) wait(amount);
  if (order == kWriteToNull) *reinterpret_cast<volatile uint32_t*>(amount) = 1;
  if (order == kReadNull) calls += *reinterpret_cast<volatile int*>(amount);
}

}  // namespace
