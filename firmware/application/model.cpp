// The library: the program, the memory that it runs in, and the functions of model.h.
#include "model.h"

#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <new>
#include <utility>

#include "generated/model_config.h"
#include "support/embed.h"
#include "support/executor/memory_loader.h"
#include "support/feedback.h"

HIL_EMBED(model_pte, "model.pte");
HIL_EMBED(first_state, "generated/first_state.bin");

#if HIL_ARENAS_IN_OWN_SECTION
// The linker script places it. On the RT700 it is not cached, because the NPU sees no cache.
#define ARENA alignas(64) __attribute__((section(".hil_pools,\"aw\",%nobits@")))
#else
#define ARENA alignas(64)
#endif

namespace HIL_MODEL {
namespace {

namespace et = executorch::runtime;
using executorch::aten::TensorImpl;

constexpr size_t aligned(size_t bytes) { return std::max<size_t>((bytes + 15) / 16 * 16, 16); }

constexpr size_t kPlannedBytes = [] {
  size_t total = 0;
  for (const size_t bytes : kPlannedArenaBytes) total += aligned(bytes);
  return aligned(total);
}();

// Where the input of kFeedback[count] starts in `state`. first_state.bin has the same layout.
constexpr size_t state_offset(size_t count) {
  size_t total = 0;
  for (size_t i = 0; i < count; ++i) total += (kInputs[kFeedback[i].input].bytes + 7) / 8 * 8;
  return total;
}

ARENA uint8_t planned_arena[kPlannedBytes];
ARENA uint8_t method_arena[aligned(kMethodArenaBytes)];
ARENA uint8_t temp_arena[aligned(kTempArenaBytes)];
#if HIL_PROGRAM_IN_RAM
ARENA uint8_t program_copy[kProgramBytes];
#endif
alignas(8) uint8_t state[std::max<size_t>(state_offset(kFeedback.size()), 1)];

// Holds an object that is made later. Unlike std::optional, it needs no destructor at exit.
template <typename T>
class Slot {
 public:
  template <typename... Arguments>
  T* emplace(Arguments&&... arguments) {
    return object_ = new (room_) T(std::forward<Arguments>(arguments)...);
  }
  void clear() {
    if (object_ != nullptr) std::exchange(object_, nullptr)->~T();
  }
  explicit operator bool() const { return object_ != nullptr; }
  T* operator->() const { return object_; }

 private:
  alignas(T) uint8_t room_[sizeof(T)];
  T* object_;
};

Slot<hil::MemoryLoader> loader;
Slot<et::Program> loaded;
et::Span<uint8_t> planned_spans[std::max<size_t>(kPlannedArenaBytes.size(), 1)];
Slot<et::HierarchicalAllocator> planned_allocator;
Slot<et::MemoryAllocator> method_allocator, temp_allocator;
Slot<et::MemoryManager> memory;
Slot<et::Method> method;
// What is in the method's planned memory.
enum class Holds { kNothing, kInputs, kOutputs } holds = Holds::kNothing;

int code_of(et::Error error) { return static_cast<int>(error); }

et::MemoryManager* cleared_memory() {
  std::fill(std::begin(planned_arena), std::end(planned_arena), 0);
  std::fill(std::begin(method_arena), std::end(method_arena), 0);
  std::fill(std::begin(temp_arena), std::end(temp_arena), 0);
  uint8_t* next = planned_arena;
  auto* span = planned_spans;
  for (const size_t bytes : kPlannedArenaBytes) {
    *span++ = {next, bytes};
    next += aligned(bytes);
  }
  return memory.emplace(method_allocator.emplace(kMethodArenaBytes, method_arena),
                        planned_allocator.emplace(et::Span<et::Span<uint8_t>>(planned_spans, span)),
                        temp_allocator.emplace(kTempArenaBytes, temp_arena));
}

// Copies the input into the method's planned memory.
et::Error set_input(size_t index, const Tensor& given) {
  TensorInfo info = kInputs[index];
  if (info.dtype == Dtype::kFixed) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return method->set_input(method->get_input(index), index);
#pragma GCC diagnostic pop
  }
  const void* data = given.data;
  const int32_t* shape = given.shape;
  for (size_t i = 0; i != kFeedback.size(); ++i) {
    if (kFeedback[i].input != index) continue;
    data = state + state_offset(i);
    shape = kInputs[index].shape;
  }
  std::copy_n(shape, kMostDimensions, info.shape);
  TensorImpl::StridesType strides[kMostDimensions];
  ET_CHECK_OK_OR_RETURN_ERROR(
      et::dim_order_to_stride(info.shape, info.dim_order, info.rank, strides));
  TensorImpl tensor(type_of(info), static_cast<ssize_t>(info.rank), info.shape,
                    const_cast<void*>(data), info.dim_order, strides);
  if (data == nullptr && tensor.numel() > 0) return et::Error::InvalidArgument;
  return method->set_input(RuntimeTensor(&tensor), index);
}

}  // namespace

const uint8_t* program() {
  return static_cast<size_t>(model_pte_end - model_pte) == kProgramBytes ? model_pte : nullptr;
}

int init() {
  et::runtime_init();
  holds = Holds::kNothing;
  method.clear();
  loaded.clear();
  const uint8_t* bytes = program();
  if (bytes == nullptr) return code_of(et::Error::InvalidProgram);
#if HIL_PROGRAM_IN_RAM
  std::copy_n(bytes, kProgramBytes, program_copy);
  bytes = program_copy;
#endif
  auto result = et::Program::load(loader.emplace(hil::Bytes{bytes, kProgramBytes}));
  if (!result.ok()) return code_of(result.error());
  loaded.emplace(std::move(*result));
  return reset();
}

// Only loading the method gives its buffers their first values.
int reset() {
  if (!loaded) return code_of(et::Error::InvalidState);
  holds = Holds::kNothing;
  method.clear();
  std::copy_n(first_state, state_offset(kFeedback.size()), state);
  auto result = loaded->load_method(kMethod, cleared_memory());
  if (result.ok()) method.emplace(std::move(*result));
  return code_of(result.error());
}

int set_inputs(const std::array<Tensor, kInputs.size()>& inputs) {
  if (!method) return code_of(et::Error::InvalidState);
  // An input may share its memory with an output, so the state is saved first.
  for (size_t i = 0; holds == Holds::kOutputs && i != kFeedback.size(); ++i) {
    const auto [input, from] = kFeedback[i];
    convert(method->get_output(from).toTensor(), kOutputs[from], kInputs[input],
            state + state_offset(i));
  }
  holds = Holds::kNothing;
  for (size_t i = 0; i != inputs.size(); ++i) {
    if (const int error = code_of(set_input(i, inputs[i]))) return error;
  }
  holds = Holds::kInputs;
  return 0;
}

int execute() {
  if (holds != Holds::kInputs) return code_of(et::Error::InvalidState);
  const int error = code_of(method->execute());
  holds = error == 0 ? Holds::kOutputs : Holds::kNothing;
  return error;
}

Tensor output(size_t index) {
  if (holds != Holds::kOutputs || index >= kOutputs.size()) return {};
  const RuntimeTensor& tensor = method->get_output(index).toTensor();
  Tensor result{tensor.const_data_ptr(), {}};
  std::copy_n(tensor.sizes().begin(), kOutputs[index].rank, result.shape);
  return result;
}

}  // namespace HIL_MODEL
