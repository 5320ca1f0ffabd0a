#include "stack.h"

extern "C" uint32_t __StackLimit[];

namespace hil::stack {
namespace {

// No repeated byte, small number or address, which is what frames mostly hold.
constexpr uint32_t kPaint = 0xC5AC7E19;

volatile uint32_t* top = nullptr;

__attribute__((always_inline)) inline volatile uint32_t* stack_pointer() {
  uint32_t* pointer = nullptr;
  asm volatile("mov %0, sp" : "=r"(pointer));
  return pointer;
}

__attribute__((always_inline)) inline volatile uint32_t* first_used(volatile uint32_t* end) {
  volatile uint32_t* word = __StackLimit;
  while (word < end && *word == kPaint) ++word;
  return word;
}

}  // namespace

void paint() {
  volatile uint32_t* const end = stack_pointer();
  for (volatile uint32_t* word = first_used(end); word < end; ++word) *word = kPaint;
}

void count_from_here() { top = stack_pointer(); }

uint32_t used() { return top != nullptr ? (top - first_used(top)) * sizeof *top : 0; }

}  // namespace hil::stack
