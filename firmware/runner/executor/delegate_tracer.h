// Collects the events that delegates report about their own work. The runner times instructions
// itself, so everything else a tracer is told is dropped.
#pragma once

#include <executorch/runtime/core/event_tracer.h>
#include <executorch/runtime/platform/platform.h>

#include <algorithm>

#include "bytes.h"
#include "log.h"

namespace hil {

class DelegateTracer final : public executorch::runtime::EventTracer {
  using Entry = executorch::runtime::EventTracerEntry;
  using DebugId = executorch::runtime::DelegateDebugIntId;
  using Logged = executorch::runtime::Result<bool>;
  using Tensor = executorch::aten::Tensor;

 public:
  Bytes events() const { return events_.written(); }
  void clear() { events_.clear(); }

  Entry start_profiling_delegate(const char* name, DebugId id) override {
    const size_t slot = opened_++ % kMaxNesting;
    open_[slot].id = id;
    // A delegate need not keep its name alive.
    const Bytes text = clipped_name(name);
    std::copy_n(text.data, text.size, open_[slot].name);
    open_[slot].name[text.size] = '\0';
    Entry entry{};
    entry.event_id = static_cast<int64_t>(slot);
    entry.start_time = executorch::runtime::pal_current_ticks();
    return entry;
  }

  void end_profiling_delegate(Entry entry, const void* metadata, size_t size) override {
    const et_timestamp_t end = executorch::runtime::pal_current_ticks();
    const Open& open = open_[static_cast<size_t>(entry.event_id) % kMaxNesting];
    log_profiling_delegate(open.name, open.id, entry.start_time, end, metadata, size);
    --opened_;
  }

  void log_profiling_delegate(const char* name, DebugId id, et_timestamp_t start,
                              et_timestamp_t end, const void* metadata, size_t size) override {
    const Bytes text = clipped_name(name);
    const Bytes extra{static_cast<const uint8_t*>(metadata), std::min(size, kMaxField)};
    if (events_.room() < kFixedBytes + text.size + extra.size) {
      return log::print("A delegate event was dropped: the buffer is full.\n");
    }
    events_.put<int32_t>(id);
    events_.put<uint64_t>(start);
    events_.put<uint64_t>(end);
    events_.put(static_cast<uint8_t>(text.size));
    events_.put(static_cast<uint8_t>(extra.size));
    events_.append(text);
    events_.append(extra);
  }

  void create_event_block(const char*) override {}
  Entry start_profiling(const char*, executorch::runtime::ChainID,
                        executorch::runtime::DebugHandle) override {
    return {};
  }
  void end_profiling(Entry) override {}
  void track_allocation(executorch::runtime::AllocatorID, size_t) override {}
  executorch::runtime::AllocatorID track_allocator(const char*) override { return 0; }
  Logged log_evalue(const executorch::runtime::EValue&,
                    executorch::runtime::LoggedEValueType) override {
    return false;
  }
  Logged log_intermediate_output_delegate(const char*, DebugId, const Tensor&) override {
    return false;
  }
  Logged log_intermediate_output_delegate(const char*, DebugId,
                                          executorch::runtime::ArrayRef<Tensor>) override {
    return false;
  }
  Logged log_intermediate_output_delegate(const char*, DebugId, const int&) override {
    return false;
  }
  Logged log_intermediate_output_delegate(const char*, DebugId, const bool&) override {
    return false;
  }
  Logged log_intermediate_output_delegate(const char*, DebugId, const double&) override {
    return false;
  }
  void set_delegation_intermediate_output_filter(
      executorch::runtime::EventTracerFilterBase*) override {}

 private:
  static constexpr size_t kMaxField = 63;
  static constexpr size_t kMaxNesting = 8;
  static constexpr size_t kFixedBytes = 22;

  struct Open {
    DebugId id;
    char name[kMaxField + 1];
  };

  static Bytes clipped_name(const char* name) {
    const Bytes text = text_bytes(name != nullptr ? name : "");
    return {text.data, std::min(text.size, kMaxField)};
  }

  Open open_[kMaxNesting];
  size_t opened_ = 0;
  uint8_t buffer_[16384];
  Writer events_{buffer_, sizeof buffer_};
};

}  // namespace hil
