#include "model_memory.h"

#include <algorithm>

#include "application_config.h"
#include "embed.h"
#include "model.h"

HIL_EMBED(model_pte, "model.pte");

#if HIL_ARENAS_IN_OWN_SECTION
// The linker script places it. On the RT700 it is not cached, because the NPU sees no cache.
#define ARENA alignas(64) __attribute__((section(".hil_pools,\"aw\",%nobits@")))
#else
#define ARENA alignas(64)
#endif

// Sizes for the linker script, in place of the test runner's.
#ifdef HIL_STACK_BYTES
asm(".global hil_stack_bytes\n.set hil_stack_bytes, " HIL_STACK_BYTES);
#endif
#ifdef HIL_HEAP_BYTES
asm(".global hil_heap_bytes\n.set hil_heap_bytes, " HIL_HEAP_BYTES);
#endif

namespace model {
namespace {

constexpr size_t aligned(size_t bytes) { return std::max<size_t>((bytes + 15) / 16 * 16, 16); }

constexpr size_t kPlannedBytes = [] {
  size_t total = 0;
  for (const size_t bytes : kPlannedArenaBytes) total += aligned(bytes);
  return aligned(total);
}();

ARENA uint8_t planned[kPlannedBytes];
#if HIL_PROGRAM_IN_RAM
ARENA uint8_t program_copy[kProgramBytes];
#endif

}  // namespace

executorch::runtime::Span<uint8_t> planned_arenas[std::max<size_t>(kPlannedArenaBytes.size(), 1)];
ARENA uint8_t method_arena[aligned(kMethodArenaBytes)];
ARENA uint8_t temp_arena[aligned(kTempArenaBytes)];

hil::Bytes prepare_memory() {
  std::fill(std::begin(planned), std::end(planned), 0);
  std::fill(std::begin(method_arena), std::end(method_arena), 0);
  std::fill(std::begin(temp_arena), std::end(temp_arena), 0);
  uint8_t* next = planned;
  auto* arena = planned_arenas;
  for (const size_t bytes : kPlannedArenaBytes) {
    *arena++ = {next, bytes};
    next += aligned(bytes);
  }
  const auto size = static_cast<size_t>(model_pte_end - model_pte);
#if HIL_PROGRAM_IN_RAM
  std::copy_n(model_pte, std::min(size, kProgramBytes), program_copy);
  return {program_copy, std::min(size, kProgramBytes)};
#else
  return {model_pte, size};
#endif
}

}  // namespace model
