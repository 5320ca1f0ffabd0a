#include "sanitizer.h"

#include <algorithm>

#include "digest.h"

namespace hil::sanitizer {
namespace {

constexpr size_t kJustPastBytes = 16;

struct Range {
  uint8_t* begin;
  uint8_t* end;

  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
};

struct Watch {
  Use use;
  Range range;
  // Of an input itself, or of what lies just past an output.
  uint32_t checksum;

  bool has(uint8_t flag) const { return (use.flags & flag) != 0; }
};

class Watches {
 public:
  void read(LoadedProgram& program, Bytes uses) {
    planned_ = {program.memory().planned.base_address(), program.memory().guard().end()};
    count_ = std::min(uses.size / sizeof(Use), kMaxUses);
    Reader reader(uses);
    for (Watch& each : *this) {
      each.use = reader.get<Use>();
      const et::Span<uint8_t> bytes = program.called()->tensor_bytes(each.use.value);
      const bool grows = each.has(Use::kWritten) && bytes.data() != nullptr;
      each.range = {bytes.data(), bytes.data() + (grows ? each.use.capacity : bytes.size())};
    }
    std::sort(begin(), end(), [](auto& a, auto& b) { return a.range.begin < b.range.begin; });
  }

  Watch* begin() { return watches_; }
  Watch* end() { return watches_ + count_; }

  // An output that shares memory with an input is updated in place.
  bool may_poison(const Watch& output) {
    return output.has(Use::kPoisoned) && std::none_of(begin(), end(), [&](const Watch& each) {
             return !each.has(Use::kPoisoned) && each.range.overlaps(output.range);
           });
  }

  uint32_t sum_planned() { return sum_unwritable(planned_); }

  uint32_t sum(const Watch& watch) {
    if (!watch.has(Use::kWritten)) return sum_unwritable(watch.range);
    if (!watch.range.overlaps(planned_)) return 0;
    uint8_t* past = watch.range.end;
    return sum_unwritable({past, std::min(past + kJustPastBytes, planned_.end)});
  }

 private:
  uint32_t sum_unwritable(Range range) {
    uint32_t sum = 0;
    const auto add_up_to = [&](const uint8_t* end) {
      if (end > range.begin) sum = checksum({range.begin, size_t(end - range.begin)}, sum);
    };
    for (const Watch& each : *this) {
      if (!each.has(Use::kWritten) || !each.range.overlaps(range)) continue;
      add_up_to(each.range.begin);
      range.begin = each.range.end;
    }
    add_up_to(range.end);
    return sum;
  }

  Range planned_;
  Watch watches_[kMaxUses];
  size_t count_;
};

Watches watches;
uint32_t program_checksum;

}  // namespace

void begin(LoadedProgram& program) { program_checksum = checksum(program.pte()); }

et::Error step(LoadedProgram& program, Bytes uses, uint8_t poison, Findings& findings) {
  LoadedMethod& called = *program.called();
  PoolAllocator& temp = program.memory().temp;
  watches.read(program, uses);
  temp.fill(poison);
  for (Watch& each : watches) {
    if (watches.may_poison(each)) std::fill(each.range.begin, each.range.end, poison);
  }
  for (Watch& each : watches) each.checksum = watches.sum(each);
  const uint32_t planned_before = watches.sum_planned();

  et::Error error = et::Error::Ok;
  const uint32_t scratch = temp.peak_during([&] { error = step_once(called.method()); });
  ET_CHECK_OK_OR_RETURN_ERROR(error);

  findings = {};
  if (watches.sum_planned() != planned_before) findings.flags |= Findings::kChangedOther;
  if (checksum(program.pte()) != program_checksum) findings.flags |= Findings::kChangedProgram;
  if (!is_filled(bytes_in(temp.guard(scratch)), temp.filler(poison))) {
    findings.flags |= Findings::kPastScratch;
  }
  for (const Watch& each : watches) {
    if (watches.sum(each) != each.checksum && each.has(Use::kWritten)) {
      findings.flags |= Findings::kPastOutput;
      findings.output = each.use.value;
    } else if (watches.sum(each) != each.checksum) {
      findings.flags |= Findings::kChangedInput;
      findings.input = each.use.value;
    }
    if (!each.has(Use::kSummed)) continue;
    const Bytes result = bytes_in(called.tensor_bytes(each.use.value));
    findings.checksum = checksum(result, findings.checksum);
    if (result.size != 0 && is_filled(result, poison)) findings.flags |= Findings::kWroteNothing;
  }
  return et::Error::Ok;
}

}  // namespace hil::sanitizer
