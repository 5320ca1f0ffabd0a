// One method of a program, with its memory, its inputs and the state it keeps between calls.
#pragma once

#include <executorch/runtime/executor/program.h>

#include <optional>

#include "bytes.h"
#include "internals.h"
#include "pool_allocator.h"
#include "port.h"

namespace hil {

// What all the methods of a program draw on.
struct ProgramMemory {
  PoolAllocator planned{PoolId::kPlanned};
  PoolAllocator method{PoolId::kMethod};
  PoolAllocator temp{PoolId::kTemp};
  // Every method's second planned buffer, if the program shares its state that way.
  et::Span<uint8_t> shared;
  // For state that the program leaves to the application.
  et::Span<uint8_t> unplanned_state;

  // Null if the pool is full.
  uint8_t* allocate_zeroed(size_t size);
  et::Span<uint8_t> guard() const { return planned.guard(planned.peak()); }
};

class LoadedMethod {
 public:
  explicit LoadedMethod(ProgramMemory& memory) : memory_(memory) {}

  // Reads the method's part of a LOAD request. `count` is what the runtime's own loading took.
  et::Error load(et::Program& program, Reader& request, port::Count& count);

  // Starts a call: takes its inputs, and saves the state that each repetition starts from.
  void begin_call(Bytes inputs);

  // Comes before every repetition: execution overwrites planned inputs, and advances the state.
  // All other memory that a kernel may use is filled with `poison`, so that neither zero nor an
  // earlier result can pass for an answer.
  et::Error prepare_repetition(uint8_t poison);

  // The content of a tensor; empty for any other value.
  et::Span<uint8_t> tensor_bytes(uint32_t index);
  // Of the tensors that `indices` lists, in 32 bits each.
  uint32_t checksum_of(Bytes indices);
  et::Method& method() { return *method_; }

 private:
  static constexpr size_t kMaxPlannedBuffers = 16;
  static constexpr size_t kSharedBuffer = 1;

  et::Error plan_memory(const et::MethodMeta& meta);
  et::Error place_unplanned_tensors(const et::MethodMeta& meta);
  et::Error place_unplanned_state(Bytes places);
  et::Error reserve_state(Bytes state);
  et::Error set_tensor_input(size_t index, Reader& inputs);
  void copy_state(bool restore);

  ProgramMemory& memory_;
  et::Span<uint8_t> planned_buffers_[kMaxPlannedBuffers];
  std::optional<et::HierarchicalAllocator> planned_memory_;
  std::optional<et::MemoryManager> manager_;
  std::optional<et::Method> method_;
  // Its own planned buffers and its unplanned inputs and outputs, which lie together.
  et::Span<uint8_t> activations_;

  struct SavedTensor {
    uint8_t* live;
    uint8_t* saved;
    size_t size;
  };
  et::Span<SavedTensor> state_;
  // For each input that the program does not plan, the copy that it may overwrite.
  uint8_t** input_copies_ = nullptr;
  Bytes inputs_;
};

}  // namespace hil
