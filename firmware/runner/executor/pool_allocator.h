#pragma once

#include <executorch/runtime/core/memory_allocator.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "pools.h"
#include "trouble.h"

namespace hil {

// Remembers its peak use, and says which pool it is when it runs out.
class PoolAllocator final : public executorch::runtime::MemoryAllocator {
 public:
  explicit PoolAllocator(PoolId id) : MemoryAllocator(pool(id).size, pool(id).data), id_(id) {}
  ~PoolAllocator() override { left_dirty() = zeroed_ ? UINT32_MAX : std::max(left_dirty(), peak_); }

  void* allocate(size_t size, size_t alignment = kDefaultAlignment) override {
    auto* block = static_cast<uint8_t*>(MemoryAllocator::allocate(size, alignment));
    if (block == nullptr) {
      note_exhausted(id_, uint64_t{used_} + size);
      // Not all who ask for scratch check the answer, and on some chips address 0 is writable.
      if (id_ == PoolId::kTemp) std::abort();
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

  // From now on the whole pool is filled with zeros, whatever byte is asked for.
  void fill_only_with_zeros() {
    zeroed_ = true;
    left_dirty() = UINT32_MAX;
  }
  uint8_t filler(uint8_t asked) const { return zeroed_ ? 0 : asked; }

  // Fills all that has been used since the last fill, and the guard behind it.
  void fill(uint8_t byte) {
    const uint32_t dirty = std::max(std::exchange(left_dirty(), 0), peak_ + kGuardBytes);
    std::fill_n(base_address(), std::min(dirty, size()), filler(byte));
  }

  // The bytes behind the first `used`, where a write past the last block lands.
  executorch::runtime::Span<uint8_t> guard(uint32_t used) const {
    return {base_address() + used, std::min(kGuardBytes, size() - used)};
  }

  // The most that is allocated while `work` runs.
  template <typename Work>
  uint32_t peak_during(Work work) {
    const uint32_t before = std::exchange(peak_, 0);
    work();
    return std::exchange(peak_, std::max(peak_, before));
  }

 private:
  static constexpr uint32_t kGuardBytes = 1024;

  // What earlier programs used. After a reset, nothing is known of any of it.
  uint32_t& left_dirty() {
    static uint32_t bytes[kPoolCount] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX,
                                         UINT32_MAX};
    return bytes[static_cast<size_t>(id_)];
  }

  PoolId id_;
  uint32_t used_ = 0;
  uint32_t peak_ = 0;
  bool zeroed_ = false;
};

}  // namespace hil
