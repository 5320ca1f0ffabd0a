#pragma once

#include <executorch/runtime/core/data_loader.h>

#include <algorithm>

#include "../bytes.h"

namespace hil {

// Serves a program from where it lies. ExecuTorch's own loader for this is not part of an install.
class MemoryLoader final : public executorch::runtime::DataLoader {
  using Buffer = executorch::runtime::FreeableBuffer;
  using Error = executorch::runtime::Error;

 public:
  explicit MemoryLoader(Bytes bytes) : bytes_(bytes) {}

  executorch::runtime::Result<Buffer> load(size_t offset, size_t size,
                                           const SegmentInfo&) const override {
    if (!holds(offset, size)) return Error::InvalidArgument;
    return Buffer(bytes_.data + offset, size, nullptr);
  }

  Error load_into(size_t offset, size_t size, const SegmentInfo&, void* buffer) const override {
    if (!holds(offset, size)) return Error::InvalidArgument;
    std::copy_n(bytes_.data + offset, size, static_cast<uint8_t*>(buffer));
    return Error::Ok;
  }

  executorch::runtime::Result<size_t> size() const override { return bytes_.size; }

 private:
  bool holds(size_t offset, size_t size) const {
    return offset <= bytes_.size && size <= bytes_.size - offset;
  }

  Bytes bytes_;
};

}  // namespace hil
