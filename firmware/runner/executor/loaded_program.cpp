#include "loaded_program.h"

#include "timing.h"

namespace hil {

et::Error LoadedProgram::load(Reader& request, Writer& reply) {
  // The Neutron backend leaves parts of its configuration unset, and needs them to be zero.
  memory_.method.fill(0);
  for (et::Span<uint8_t>* area : {&memory_.shared, &memory_.unplanned_state}) {
    const auto size = request.get<uint32_t>();
    if (size == 0) continue;
    uint8_t* bytes = memory_.allocate_zeroed(size);
    if (bytes == nullptr) return et::Error::MemoryAllocationFailed;
    *area = {bytes, size};
  }

  et::Error error = et::Error::Ok;
  const port::Count opening = Stopwatch().time_closure([&] {
    auto program = et::Program::load(&loader_, et::Program::Verification::Minimal);
    error = program.error();
    if (program.ok()) program_.emplace(std::move(*program));
  });
  ET_CHECK_OK_OR_RETURN_ERROR(error);

  const size_t method_count = request.get<uint8_t>();
  ET_CHECK_OR_RETURN_ERROR(method_count <= kMaxMethods, NotSupported, "Over 16 methods");
  for (size_t i = 0; i < method_count; ++i) {
    port::Count count{};
    ET_CHECK_OK_OR_RETURN_ERROR(methods_[i].emplace(memory_).load(*program_, request, count));
    put_count(reply, {opening.ticks + count.ticks, opening.valid && count.valid});
  }
  return et::Error::Ok;
}

bool LoadedProgram::begin_call(size_t method, Bytes inputs) {
  if (method >= kMaxMethods || !methods_[method]) return false;
  called_ = &*methods_[method];
  called_->begin_call(inputs);
  return true;
}

}  // namespace hil
