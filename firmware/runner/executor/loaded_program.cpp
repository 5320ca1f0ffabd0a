#include "loaded_program.h"

#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>
#include <executorch/runtime/core/exec_aten/util/tensor_dimension_limit.h>

#include "digest.h"

namespace hil {

using executorch::aten::Tensor;
using executorch::aten::TensorImpl;

et::Error LoadedProgram::load(const char* method_name, Bytes state) {
  auto program = et::Program::load(&loader_, et::Program::Verification::Minimal);
  if (!program.ok()) return program.error();
  program_.emplace(std::move(*program));
  const auto meta = program_->method_meta(method_name);
  if (!meta.ok()) return meta.error();
  ET_CHECK_OK_OR_RETURN_ERROR(plan_memory(*meta));
  auto method = program_->load_method(method_name, &*memory_);
  if (!method.ok()) return method.error();
  method_.emplace(std::move(*method));
  ET_CHECK_OK_OR_RETURN_ERROR(place_unplanned_tensors(*meta));
  return reserve_state(state);
}

et::Error LoadedProgram::plan_memory(const et::MethodMeta& meta) {
  const size_t count = meta.num_memory_planned_buffers();
  ET_CHECK_OR_RETURN_ERROR(count <= kMaxPlannedBuffers, NotSupported, "Over 16 planned buffers");
  for (size_t i = 0; i < count; ++i) {
    const auto size = meta.memory_planned_buffer_size(i);
    if (!size.ok()) return size.error();
    const auto bytes = static_cast<size_t>(*size);
    uint8_t* buffer = planned_.allocate_bytes(bytes);
    if (buffer == nullptr) return et::Error::MemoryAllocationFailed;
    // What an earlier program left here must not pass for this one's result.
    std::fill_n(buffer, bytes, 0);
    planned_buffers_[i] = {buffer, bytes};
  }
  planned_memory_.emplace(et::Span<et::Span<uint8_t>>(planned_buffers_, count));
  memory_.emplace(&method_pool_, &*planned_memory_, &temp_);
  return et::Error::Ok;
}

et::Error LoadedProgram::place_unplanned_tensors(const et::MethodMeta& meta) {
  input_copies_ = method_pool_.allocateList<uint8_t*>(meta.num_inputs());
  if (input_copies_ == nullptr) return et::Error::MemoryAllocationFailed;
  for (size_t i = 0; i < meta.num_inputs(); ++i) {
    input_copies_[i] = nullptr;
    if (*meta.input_tag(i) != et::Tag::Tensor) continue;
    const auto tensor = meta.input_tensor_meta(i);
    if (tensor->is_memory_planned()) continue;
    input_copies_[i] = planned_.allocate_bytes(tensor->nbytes());
    if (input_copies_[i] == nullptr) return et::Error::MemoryAllocationFailed;
  }
  for (size_t i = 0; i < meta.num_outputs(); ++i) {
    if (*meta.output_tag(i) != et::Tag::Tensor) continue;
    const auto tensor = meta.output_tensor_meta(i);
    if (tensor->is_memory_planned()) continue;
    uint8_t* buffer = planned_.allocate_bytes(tensor->nbytes());
    if (buffer == nullptr) return et::Error::MemoryAllocationFailed;
    std::fill_n(buffer, tensor->nbytes(), 0);
    ET_CHECK_OK_OR_RETURN_ERROR(method_->set_output_data_ptr(buffer, tensor->nbytes(), i));
  }
  return et::Error::Ok;
}

et::Error LoadedProgram::reserve_state(Bytes state) {
  const size_t count = state.size / sizeof(uint32_t);
  auto* saved = method_pool_.allocateList<SavedTensor>(count);
  if (saved == nullptr) return et::Error::MemoryAllocationFailed;
  const et::Span<et::EValue> all = values(*method_);
  Reader indices(state);
  for (size_t i = 0; i < count; ++i) {
    const auto index = indices.get<uint32_t>();
    if (index >= all.size() || !all[index].isTensor()) return et::Error::InvalidArgument;
    const Tensor& tensor = all[index].toTensor();
    saved[i] = {static_cast<uint8_t*>(tensor.mutable_data_ptr()),
                planned_.allocate_bytes(tensor.nbytes()), tensor.nbytes()};
    if (saved[i].saved == nullptr) return et::Error::MemoryAllocationFailed;
    if (saved[i].live == nullptr) saved[i].size = 0;
  }
  state_ = {saved, count};
  return et::Error::Ok;
}

void LoadedProgram::copy_state(bool restore) {
  for (const SavedTensor& tensor : state_) {
    std::copy_n(restore ? tensor.saved : tensor.live, tensor.size,
                restore ? tensor.live : tensor.saved);
  }
}

void LoadedProgram::begin_call(Bytes inputs) {
  inputs_ = inputs;
  has_call_ = true;
  copy_state(/*restore=*/false);
}

et::Error LoadedProgram::prepare_repetition() {
  rewind(*method_);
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

et::Error LoadedProgram::set_tensor_input(size_t index, Reader& inputs) {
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

uint32_t LoadedProgram::outputs_crc() {
  uint32_t crc = 0;
  for (size_t i = 0; i < method_->outputs_size(); ++i) {
    const et::EValue& output = method_->get_output(i);
    if (!output.isTensor() || output.toTensor().const_data_ptr() == nullptr) continue;
    const Tensor& tensor = output.toTensor();
    crc = crc32({static_cast<const uint8_t*>(tensor.const_data_ptr()), tensor.nbytes()}, crc);
  }
  return crc;
}

void LoadedProgram::put_peaks(Writer& reply) const {
  reply.put(planned_.peak());
  reply.put(method_pool_.peak());
  reply.put(temp_.peak());
}

}  // namespace hil
