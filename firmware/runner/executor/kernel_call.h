// Calls a kernel with the runtime's boxed arguments. The rendered kernel table is made of these.
#pragma once

#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

namespace hil {

namespace et = executorch::runtime;

template <typename T>
struct Unbox {
  static decltype(auto) from(et::EValue& value) {
    using executorch::aten::Tensor;
    if constexpr (std::is_same_v<T, Tensor>) {
      return value.toTensor();
    } else if constexpr (std::is_same_v<T, et::ArrayRef<std::optional<Tensor>>>) {
      return value.toListOptionalTensor();
    } else {
      return value.to<T>();
    }
  }
};

template <typename T>
struct Unbox<std::optional<T>> {
  static std::optional<T> from(et::EValue& value) { return value.toOptional<T>(); }
};

template <bool kReturnsValue, typename Result, typename... Arguments, size_t... kIndex>
void call_unboxed(Result (*kernel)(et::KernelRuntimeContext&, Arguments...),
                  et::KernelRuntimeContext& context, et::Span<et::EValue*> stack,
                  std::index_sequence<kIndex...>) {
  constexpr size_t kCount = sizeof...(Arguments);
  // The last entry is for the returned value.
  if (stack.size() != kCount + 1) {
    ET_LOG(Error, "The kernel takes %u arguments: exporter and runtime differ in version",
           static_cast<unsigned>(kCount));
    return context.fail(et::Error::InvalidProgram);
  }
  const auto invoke = [&]() -> decltype(auto) {
    return kernel(context, Unbox<std::decay_t<Arguments>>::from(*stack[kIndex])...);
  };
  if constexpr (kReturnsValue) {
    *stack[kCount] = et::EValue(invoke());
  } else {
    invoke();
  }
}

template <typename Result, typename... Arguments>
constexpr auto indices_of(Result (*)(et::KernelRuntimeContext&, Arguments...)) {
  return std::index_sequence_for<Arguments...>{};
}

// An out variant writes its results in place; any other kernel returns one.
template <auto kKernel, bool kReturnsValue>
void call_kernel(et::KernelRuntimeContext& context, et::Span<et::EValue*> stack) {
  call_unboxed<kReturnsValue>(kKernel, context, stack, indices_of(kKernel));
}

// Registers a table while static objects are constructed. Shared libraries have registered their
// kernels by then, and the table's take their place.
struct KernelRegistration {
  template <size_t kCount>
  explicit KernelRegistration(const et::Kernel (&table)[kCount]) {
    const et::Span<const et::Kernel> earlier = et::get_registered_kernels();
    for (const et::Kernel& kernel : table) {
      const auto* same = std::find_if(earlier.begin(), earlier.end(), [&](const et::Kernel& each) {
        return std::strcmp(each.name_, kernel.name_) == 0;
      });
      if (same != earlier.end()) {
        const_cast<et::Kernel*>(same)->op_ = kernel.op_;
      } else {
        ET_CHECK(et::register_kernels({&kernel, 1}) == et::Error::Ok);
      }
    }
  }
};

}  // namespace hil
