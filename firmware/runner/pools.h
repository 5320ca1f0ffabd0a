// All the memory that a program gets.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hil {

// What the NPU and the runtime's flatbuffers ask for.
inline constexpr size_t kAlignment = 16;

enum class PoolId : uint8_t { kProgram, kInput, kPlanned, kMethod, kTemp, kNone };
inline constexpr size_t kPoolCount = static_cast<size_t>(PoolId::kNone);

struct Pool {
  uint8_t* data;
  uint32_t size;
};

Pool pool(PoolId id);

constexpr size_t aligned(size_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace hil
