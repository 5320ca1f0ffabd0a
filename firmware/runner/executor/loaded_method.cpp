#include "loaded_method.h"

#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>
#include <executorch/runtime/core/exec_aten/util/tensor_dimension_limit.h>

#include "digest.h"
#include "timing.h"

namespace hil {

using executorch::aten::Tensor;
using executorch::aten::TensorImpl;

uint8_t* ProgramMemory::allocate_zeroed(size_t size) {
  uint8_t* bytes = planned.allocate_bytes(size);
  if (bytes != nullptr) std::fill_n(bytes, size, 0);
  return bytes;
}

et::Error LoadedMethod::load(et::Program& program, Reader& request, port::Count& count) {
  char name[256] = {};
  const Bytes text = request.take(request.get<uint8_t>());
  std::copy_n(text.data, text.size, name);
  const Bytes state = request.take_list(sizeof(uint32_t));
  const Bytes places = request.take_list(sizeof(uint32_t));
  if (!request.ok()) return et::Error::InvalidArgument;
  const auto meta = program.method_meta(name);
  if (!meta.ok()) return meta.error();
  // NXP says that the NPU's scratch must not start with random content.
  if (meta->uses_backend("NeutronBackend")) memory_.temp.fill_only_with_zeros();

  uint8_t* const first_byte = memory_.guard().data();
  ET_CHECK_OK_OR_RETURN_ERROR(plan_memory(*meta));
  et::Error error = et::Error::Ok;
  count = Stopwatch().time_closure([&] {
    auto method = program.load_method(name, &*manager_);
    error = method.error();
    if (method.ok()) method_.emplace(std::move(*method));
  });
  ET_CHECK_OK_OR_RETURN_ERROR(error);
  ET_CHECK_OK_OR_RETURN_ERROR(place_unplanned_tensors(*meta));
  activations_ = {first_byte, memory_.guard().data()};
  ET_CHECK_OK_OR_RETURN_ERROR(place_unplanned_state(places));
  return reserve_state(state);
}

et::Error LoadedMethod::plan_memory(const et::MethodMeta& meta) {
  const size_t count = meta.num_memory_planned_buffers();
  ET_CHECK_OR_RETURN_ERROR(count <= kMaxPlannedBuffers, NotSupported, "Over 16 planned buffers");
  for (size_t i = 0; i < count; ++i) {
    const auto size = meta.memory_planned_buffer_size(i);
    if (!size.ok()) return size.error();
    const auto bytes = static_cast<size_t>(*size);
    const bool is_shared = i == kSharedBuffer && !memory_.shared.empty();
    if (is_shared && bytes > memory_.shared.size()) return et::Error::InvalidArgument;
    // Zero is what state starts from if the program has no first value for it.
    uint8_t* buffer = is_shared ? memory_.shared.data() : memory_.allocate_zeroed(bytes);
    if (buffer == nullptr) return et::Error::MemoryAllocationFailed;
    planned_buffers_[i] = {buffer, bytes};
  }
  planned_memory_.emplace(et::Span<et::Span<uint8_t>>(planned_buffers_, count));
  manager_.emplace(&memory_.method, &*planned_memory_, &memory_.temp);
  return et::Error::Ok;
}

et::Error LoadedMethod::place_unplanned_tensors(const et::MethodMeta& meta) {
  input_copies_ = memory_.method.allocateList<uint8_t*>(meta.num_inputs());
  if (input_copies_ == nullptr) return et::Error::MemoryAllocationFailed;
  for (size_t i = 0; i < meta.num_inputs(); ++i) {
    input_copies_[i] = nullptr;
    if (*meta.input_tag(i) != et::Tag::Tensor) continue;
    const auto tensor = meta.input_tensor_meta(i);
    if (tensor->is_memory_planned()) continue;
    input_copies_[i] = memory_.planned.allocate_bytes(tensor->nbytes());
    if (input_copies_[i] == nullptr) return et::Error::MemoryAllocationFailed;
  }
  for (size_t i = 0; i < meta.num_outputs(); ++i) {
    if (*meta.output_tag(i) != et::Tag::Tensor) continue;
    const auto tensor = meta.output_tensor_meta(i);
    if (tensor->is_memory_planned()) continue;
    uint8_t* buffer = memory_.planned.allocate_bytes(tensor->nbytes());
    if (buffer == nullptr) return et::Error::MemoryAllocationFailed;
    ET_CHECK_OK_OR_RETURN_ERROR(method_->set_output_data_ptr(buffer, tensor->nbytes(), i));
  }
  return et::Error::Ok;
}

// `places` has pairs of a value's index and its offset.
et::Error LoadedMethod::place_unplanned_state(Bytes places) {
  const et::Span<et::EValue> all = values(*method_);
  for (Reader reader(places); !reader.at_end();) {
    const auto index = reader.get<uint32_t>();
    const auto offset = reader.get<uint32_t>();
    if (!reader.ok() || index >= all.size() || !all[index].isTensor() ||
        uint64_t{offset} + all[index].toTensor().nbytes() > memory_.unplanned_state.size()) {
      return et::Error::InvalidArgument;
    }
    all[index].toTensor().unsafeGetTensorImpl()->set_data(memory_.unplanned_state.data() + offset);
  }
  return et::Error::Ok;
}

et::Error LoadedMethod::reserve_state(Bytes state) {
  const size_t count = state.size / sizeof(uint32_t);
  auto* saved = memory_.method.allocateList<SavedTensor>(count);
  if (saved == nullptr) return et::Error::MemoryAllocationFailed;
  const et::Span<et::EValue> all = values(*method_);
  Reader indices(state);
  for (size_t i = 0; i < count; ++i) {
    const auto index = indices.get<uint32_t>();
    if (index >= all.size() || !all[index].isTensor()) return et::Error::InvalidArgument;
    const Tensor& tensor = all[index].toTensor();
    saved[i] = {static_cast<uint8_t*>(tensor.mutable_data_ptr()),
                memory_.planned.allocate_bytes(tensor.nbytes()), tensor.nbytes()};
    if (saved[i].saved == nullptr) return et::Error::MemoryAllocationFailed;
    if (saved[i].live == nullptr) saved[i].size = 0;
  }
  state_ = {saved, count};
  return et::Error::Ok;
}

void LoadedMethod::copy_state(bool restore) {
  for (const SavedTensor& tensor : state_) {
    std::copy_n(restore ? tensor.saved : tensor.live, tensor.size,
                restore ? tensor.live : tensor.saved);
  }
}

void LoadedMethod::begin_call(Bytes inputs) {
  inputs_ = inputs;
  copy_state(/*restore=*/false);
}

et::Error LoadedMethod::prepare_repetition(uint8_t poison) {
  rewind(*method_);
  std::fill(activations_.begin(), activations_.end(), poison);
  std::fill(memory_.guard().begin(), memory_.guard().end(), poison);
  memory_.temp.fill(poison);
  copy_state(/*restore=*/true);
  Reader inputs(inputs_);
  for (size_t i = 0; i < method_->inputs_size(); ++i) {
    const auto index = inputs.get<uint32_t>();
    if (!inputs.ok() || index >= values(*method_).size()) return et::Error::InvalidArgument;
    const et::EValue& exported = values(*method_)[index];
    // The host has checked that a scalar equals the exported one, which is all a method accepts.
    ET_CHECK_OK_OR_RETURN_ERROR(exported.isTensor() ? set_tensor_input(i, inputs)
                                                    : method_->set_input(exported, i));
  }
  return et::Error::Ok;
}

et::Error LoadedMethod::set_tensor_input(size_t index, Reader& inputs) {
  const auto meta = method_->method_meta().input_tensor_meta(index);
  if (!meta.ok()) return meta.error();
  const size_t rank = meta->sizes().size();
  if (rank > et::kTensorDimensionLimit) return et::Error::NotSupported;
  TensorImpl::SizesType sizes[et::kTensorDimensionLimit];
  TensorImpl::DimOrderType order[et::kTensorDimensionLimit];
  TensorImpl::StridesType strides[et::kTensorDimensionLimit];
  for (size_t i = 0; i < rank; ++i) {
    sizes[i] = inputs.get<int32_t>();
    order[i] = meta->dim_order()[i];
    if (sizes[i] < 0 || sizes[i] > meta->sizes()[i]) return et::Error::InvalidArgument;
  }
  ET_CHECK_OK_OR_RETURN_ERROR(et::dim_order_to_stride(sizes, order, rank, strides));
  TensorImpl tensor(meta->scalar_type(), static_cast<ssize_t>(rank), sizes, nullptr, order,
                    strides);
  const Bytes data = inputs.take(tensor.nbytes());
  if (!inputs.ok()) return et::Error::InvalidArgument;
  uint8_t* copy = input_copies_[index];
  if (copy != nullptr) std::copy_n(data.data, data.size, copy);
  tensor.set_data(copy != nullptr ? copy : const_cast<uint8_t*>(data.data));
  return method_->set_input(Tensor(&tensor), index);
}

et::Span<uint8_t> LoadedMethod::tensor_bytes(uint32_t index) {
  const et::Span<et::EValue> all = values(*method_);
  if (index >= all.size() || !all[index].isTensor()) return {};
  const Tensor& tensor = all[index].toTensor();
  auto* data = static_cast<uint8_t*>(tensor.mutable_data_ptr());
  return {data, data != nullptr ? tensor.nbytes() : 0};
}

uint32_t LoadedMethod::checksum_of(Bytes indices) {
  uint32_t sum = 0;
  for (Reader reader(indices); !reader.at_end();) {
    sum = checksum(bytes_in(tensor_bytes(reader.get<uint32_t>())), sum);
  }
  return sum;
}

}  // namespace hil
