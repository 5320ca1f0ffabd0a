// Stands in for a chip's boot ROM: starts the image in flash, or waits if there is none. Without
// it an empty machine locks up, which ends QEMU.
#include <cstdint>

namespace {

constexpr uint32_t kFlashStart = 0x80000000;
constexpr uint32_t kFlashSize = 7 << 20;
constexpr uint32_t kVectorTableOffsetRegister = 0xE000ED08;
constexpr uint32_t kStackTop = 0x38001000;

[[noreturn]] void park() {
  for (;;) asm volatile("wfi");
}

}  // namespace

extern "C" void boot() {
  const auto* vectors = reinterpret_cast<const volatile uint32_t*>(kFlashStart);
  if (vectors[1] - kFlashStart >= kFlashSize) park();
  *reinterpret_cast<volatile uint32_t*>(kVectorTableOffsetRegister) = kFlashStart;
  asm volatile("msr msp, %0\n bx %1" ::"r"(vectors[0]), "r"(vectors[1]));
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t stack;
  void (*handlers[3])();
} kVectors = {kStackTop, {boot, park, park}};
