#pragma once

#include <executorch/runtime/core/memory_allocator.h>

#include <algorithm>

#include "pools.h"
#include "trouble.h"

namespace hil {

// Remembers its peak use, and says which pool it is when it runs out.
class PoolAllocator final : public executorch::runtime::MemoryAllocator {
 public:
  explicit PoolAllocator(PoolId id) : MemoryAllocator(pool(id).size, pool(id).data), id_(id) {}

  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    auto* block = static_cast<uint8_t*>(MemoryAllocator::allocate(size, alignment));
    if (block == nullptr) {
      note_exhausted(id_, uint64_t{used_} + size);
    } else {
      used_ = static_cast<uint32_t>(block + size - base_address());
      peak_ = std::max(peak_, used_);
    }
    return block;
  }

  void reset() override {
    MemoryAllocator::reset();
    used_ = 0;
  }

  uint8_t* allocate_bytes(size_t size) { return static_cast<uint8_t*>(allocate(size, kAlignment)); }
  uint32_t peak() const { return peak_; }

 private:
  PoolId id_;
  uint32_t used_ = 0;
  uint32_t peak_ = 0;
};

}  // namespace hil
