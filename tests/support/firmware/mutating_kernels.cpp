// Wraps every kernel, so that one call of a program can be made to go wrong without a new image.
// tests/support/mutations.py chooses the fault, by running bitwise_not on a Mutation.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "tamper.h"

namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::EValue;
using tamper::Context;
using tamper::Stack;

enum class Kind : int32_t {
  kNone,
  kAdd,
  kScale,
  kSwap,
  kTranspose,
  kUnwritten,
  kOverrun,
  kRelative,
  kOffset,
  kFlush,
  kBits
};

struct Mutation {
  Kind kind;
  int32_t call;      // Counted among the program's kernel calls.
  int32_t argument;  // For kAdd, kScale and kSwap.
  int32_t element;   // Of a list or tensor; for kSwap, the other argument.
  int32_t amount;    // Added, or a factor in thousandths, or bytes; or see slightly_off.
};

constexpr size_t kMostKernels = 400;
constexpr size_t kMostCalls = 1024;
constexpr size_t kMostBytes = 256;

Mutation mutation;
std::array<tamper::Kernel, kMostKernels> real_kernels;
// An instruction is known by the address of its arguments.
std::array<const void*, kMostCalls> calls;
size_t calls_seen = 0;

bool is_mutated(Stack stack) {
  const auto end = calls.begin() + calls_seen;
  const auto found = std::find(calls.begin(), end, stack.data());
  if (found == end && calls_seen < kMostCalls) {
    calls[calls_seen++] = stack.data();
  }
  return found - calls.begin() == mutation.call;
}

template <typename Number>
void call_with_changed(Number& number, tamper::Kernel kernel, Context& context, Stack stack) {
  const Number before = number;
  const double wide = static_cast<double>(before);
  number = static_cast<Number>(mutation.kind == Kind::kAdd ? wide + mutation.amount
                                                           : wide * mutation.amount / 1000);
  kernel(context, stack);
  number = before;
}

void call_with_changed_argument(tamper::Kernel kernel, Context& context, Stack stack) {
  EValue*& slot = stack[mutation.argument];
  if (slot->isTensor()) {
    const Tensor& tensor = slot->toTensor();
    if (tensor.scalar_type() == ScalarType::Float) {
      call_with_changed(tensor.mutable_data_ptr<float>()[mutation.element], kernel, context, stack);
    } else {
      auto& number = tensor.mutable_data_ptr<int32_t>()[mutation.element];
      call_with_changed(number, kernel, context, stack);
    }
    return;
  }
  // Equal numbers share one value, so the change is made to a copy.
  EValue* const shared = slot;
  if (shared->isIntList()) {
    std::array<EValue, 8> items;
    std::array<EValue*, 8> pointers;
    std::array<int64_t, 8> unwrapped;
    const auto list = shared->toIntList();
    for (size_t i = 0; i < list.size(); ++i) {
      items[i] = EValue(list[i]);
      pointers[i] = &items[i];
    }
    executorch::runtime::BoxedEvalueList<int64_t> boxed(pointers.data(), unwrapped.data(),
                                                        static_cast<int>(list.size()));
    EValue own(&boxed);
    slot = &own;
    call_with_changed(items[mutation.element].payload.copyable_union.as_int, kernel, context,
                      stack);
  } else {
    EValue own = *shared;
    slot = &own;
    if (own.isInt()) {
      call_with_changed(own.payload.copyable_union.as_int, kernel, context, stack);
    } else {
      call_with_changed(own.payload.copyable_union.as_double, kernel, context, stack);
    }
  }
  slot = shared;
}

// Swaps the two halves of each index into the largest square that the tensor holds.
void transpose(const Tensor& tensor) {
  auto* bytes = tensor.mutable_data_ptr<uint8_t>();
  const size_t size = tensor.element_size();
  size_t side = 1;
  while ((side + 1) * (side + 1) <= static_cast<size_t>(tensor.numel())) {
    ++side;
  }
  for (size_t row = 0; row < side; ++row) {
    for (size_t column = 0; column < row; ++column) {
      uint8_t* const one = bytes + (row * side + column) * size;
      std::swap_ranges(one, one + size, bytes + (column * side + row) * size);
    }
  }
}

float slightly_off(float value) {
  const float amount = static_cast<float>(mutation.amount);
  switch (mutation.kind) {
    case Kind::kRelative:
      return value * (1 + amount * 1e-6f);
    case Kind::kOffset:
      return value + amount * 1e-9f;
    case Kind::kFlush:
      return std::fabs(value) < amount * 1e-6f ? 0 : value;
    default:  // Keeps so many bits of the mantissa.
      uint32_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      bits &= ~0u << (23 - mutation.amount);
      std::memcpy(&value, &bits, sizeof bits);
      return value;
  }
}

void call_mutated(tamper::Kernel kernel, Context& context, Stack stack) {
  if (mutation.kind == Kind::kAdd || mutation.kind == Kind::kScale) {
    return call_with_changed_argument(kernel, context, stack);
  }
  if (mutation.kind == Kind::kSwap) {
    std::swap(stack[mutation.argument], stack[mutation.element]);
    kernel(context, stack);
    return std::swap(stack[mutation.argument], stack[mutation.element]);
  }
  EValue* const returned = stack[stack.size() - 1];
  if (mutation.kind >= Kind::kRelative) {
    kernel(context, stack);
    const Tensor& first = returned->isTensor() ? returned->toTensor() : returned->toTensorList()[0];
    float* const values = first.mutable_data_ptr<float>();
    std::transform(values, values + first.numel(), values, slightly_off);
    return;
  }
  const Tensor& result = returned->toTensor();
  uint8_t* const end = result.mutable_data_ptr<uint8_t>() + result.nbytes();
  const size_t count =
      std::min({static_cast<size_t>(mutation.amount), kMostBytes, result.nbytes()});
  std::array<uint8_t, kMostBytes> tail;
  std::copy(end - count, end, tail.begin());
  kernel(context, stack);
  if (mutation.kind == Kind::kTranspose) {
    transpose(result);
  } else if (mutation.kind == Kind::kUnwritten) {
    std::copy_n(tail.begin(), count, end - count);
  } else {
    std::for_each(end, end + count, [](uint8_t& byte) { byte ^= 0x15; });
  }
}

template <size_t kNumber>
void wrapped(Context& context, Stack stack) {
  if (mutation.kind != Kind::kNone && is_mutated(stack)) {
    return call_mutated(real_kernels[kNumber], context, stack);
  }
  real_kernels[kNumber](context, stack);
}

template <size_t... kNumbers>
bool wrap_all(std::index_sequence<kNumbers...>) {
  constexpr tamper::Kernel kWrappers[] = {wrapped<kNumbers>...};
  size_t number = 0;
  for (const auto& kernel : executorch::runtime::get_registered_kernels()) {
    real_kernels.at(number) = tamper::replace(kernel.name_, kWrappers[number]);
    ++number;
  }
  tamper::replace("aten::bitwise_not.out", [](Context&, Stack stack) {
    mutation = *stack[0]->toTensor().const_data_ptr<Mutation>();
    calls_seen = 0;
    const Tensor& result = stack[1]->toTensor();
    std::fill_n(result.mutable_data_ptr<uint8_t>(), result.nbytes(), 0);
  });
  return true;
}

[[maybe_unused]] const bool kWrapped = wrap_all(std::make_index_sequence<kMostKernels>{});

}  // namespace
