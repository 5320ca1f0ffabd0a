// One method of one program, with its memory, its inputs and the state it keeps between calls.
#pragma once

#include <executorch/runtime/executor/program.h>

#include <optional>

#include "bytes.h"
#include "internals.h"
#include "memory_loader.h"
#include "pool_allocator.h"

namespace hil {

class LoadedProgram {
 public:
  explicit LoadedProgram(Bytes pte) : loader_(pte) {}

  // `state` lists, as 32-bit indices, the tensors that outlive a call.
  et::Error load(const char* method_name, Bytes state);

  // Starts a call: takes its inputs, and saves the state that each repetition starts from.
  void begin_call(Bytes inputs);
  void forget_call() { has_call_ = false; }
  bool has_call() const { return has_call_; }

  // Comes before every repetition: execution overwrites planned inputs, and advances the state.
  et::Error prepare_repetition();

  uint32_t outputs_crc();
  void put_peaks(Writer& reply) const;
  et::Method& method() { return *method_; }

 private:
  static constexpr size_t kMaxPlannedBuffers = 16;

  et::Error plan_memory(const et::MethodMeta& meta);
  et::Error place_unplanned_tensors(const et::MethodMeta& meta);
  et::Error reserve_state(Bytes state);
  et::Error set_tensor_input(size_t index, Reader& inputs);
  void copy_state(bool restore);

  MemoryLoader loader_;
  PoolAllocator planned_{PoolId::kPlanned};
  PoolAllocator method_pool_{PoolId::kMethod};
  PoolAllocator temp_{PoolId::kTemp};
  et::Span<uint8_t> planned_buffers_[kMaxPlannedBuffers];
  std::optional<et::HierarchicalAllocator> planned_memory_;
  std::optional<et::MemoryManager> memory_;
  std::optional<et::Program> program_;
  std::optional<et::Method> method_;

  struct SavedTensor {
    uint8_t* live;
    uint8_t* saved;
    size_t size;
  };
  et::Span<SavedTensor> state_;
  // For each input that the program does not plan, the copy that it may overwrite.
  uint8_t** input_copies_ = nullptr;
  Bytes inputs_;
  bool has_call_ = false;
};

}  // namespace hil
