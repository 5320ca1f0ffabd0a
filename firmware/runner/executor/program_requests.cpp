// The requests that load, run and inspect a program.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/runtime.h>

#include "delegate_tracer.h"
#include "digest.h"
#include "embedded.h"
#include "loaded_program.h"
#include "requests.h"
#include "sampler.h"
#include "sanitizer.h"
#include "stack.h"
#include "timing.h"

namespace hil::runtime {
namespace {

constexpr size_t kMaxRepetitions = 256;
// Leaves room in a reply for one more step and what ends it.
constexpr size_t kStepReplyBytes = 64;

enum class Source : uint8_t { kPool, kEmbeddedCopy, kEmbedded, kFlash };

std::optional<LoadedProgram> loaded;
uint64_t program_digest = 0;
DelegateTracer tracer;
// Timed work is a plain function, so it finds its method here and leaves its result.
struct {
  et::Method* method;
  et::Error outcome;
} timed;
et::Error& outcome = timed.outcome;

LoadedMethod& called() { return *loaded->called(); }

Status fail(Writer& reply, et::Error error) {
  reply.clear();
  put_trouble(reply, static_cast<uint32_t>(error));
  hil_running_instruction = nullptr;
  loaded.reset();
  return Status::kFailed;
}

Bytes place_of_program(Source source, uint64_t address) {
  const Pool room = pool(PoolId::kProgram);
  const Bytes embedded = embedded_program();
  if (source == Source::kFlash) return {reinterpret_cast<const uint8_t*>(address), UINT32_MAX};
  if (source == Source::kEmbedded) return embedded;
  if (source == Source::kEmbeddedCopy && embedded.size <= room.size) {
    std::copy_n(embedded.data, embedded.size, room.data);
  }
  return pool_bytes(PoolId::kProgram);
}

Status load(Reader& request, Writer& reply) {
  et::runtime_init();
  loaded.reset();
  if (!port::cache_pools(request.get<uint8_t>() != 0)) return Status::kUnable;
  const auto source = request.get<Source>();
  const Bytes place = place_of_program(source, request.get<uint64_t>());
  Bytes pte;
  if (!take_held(request, place, pte, program_digest)) return Status::kNotHeld;
  static const size_t kLoading = SIZE_MAX;
  hil_running_instruction = &kLoading;
  const et::Error error = loaded.emplace(pte).load(request, reply);
  if (error != et::Error::Ok) return fail(reply, error);
  hil_running_instruction = nullptr;
  return Status::kOk;
}

Status call(Reader& request) {
  loaded->forget_call();
  Bytes inputs;
  uint64_t digest = 0;
  if (!take_held(request, pool_bytes(PoolId::kInput), inputs, digest)) return Status::kNotHeld;
  if (!loaded->begin_call(request.get<uint8_t>(), inputs)) return Status::kBadRequest;
  timed.method = &called().method();
  stack::paint();
  return Status::kOk;
}

// A failed execute() forgets where it was; a failed step() does not.
void step_to_failure(uint8_t poison) {
  const log::Mute repeated_messages;
  et::Error error = called().prepare_repetition(poison);
  // Bounded, since the failure may be the runtime's own guard against an endless loop.
  for (int i = 0; i < 1000000 && error == et::Error::Ok; ++i) error = step_once(called().method());
  if (error != outcome) hil_running_instruction = nullptr;
}

Status run(Reader& request, Writer& reply) {
  const auto repetitions = request.get<uint16_t>();
  const uint8_t poisons[2] = {request.get<uint8_t>(), request.get<uint8_t>()};
  const Bytes results = request.take_list(sizeof(uint32_t));
  const Bytes kept = request.take_list(sizeof(uint32_t));
  if (!request.ok() || repetitions > kMaxRepetitions) return Status::kBadRequest;
  reply.put(image_digest());
  reply.put(program_digest);
  const Stopwatch stopwatch;
  ProgramMemory& memory = loaded->memory();
  for (size_t i = 0; i < repetitions; ++i) {
    const uint8_t poison = poisons[i % 2];
    outcome = called().prepare_repetition(poison);
    if (outcome != et::Error::Ok) return fail(reply, outcome);
    const uint32_t kept_before = called().checksum_of(kept);
    hil_running_instruction = &instruction_index(called().method());
    put_count(reply, stopwatch.time([] { timed.outcome = timed.method->execute(); }));
    if (outcome != et::Error::Ok) {
      step_to_failure(poison);
      return fail(reply, outcome);
    }
    hil_running_instruction = nullptr;
    reply.put(called().checksum_of(results));
    reply.put<uint8_t>(called().checksum_of(kept) == kept_before &&
                       is_filled(bytes_in(memory.guard()), poison));
  }
  for (const PoolAllocator* each : {&memory.planned, &memory.method, &memory.temp}) {
    reply.put(each->peak());
  }
  return Status::kOk;
}

Status sample(Reader& request, Writer& reply) {
  const auto repetitions = request.get<uint32_t>();
  const auto poison = request.get<uint8_t>();
  if (!sampler::start(request.get<uint32_t>())) return Status::kUnable;
  outcome = et::Error::Ok;
  for (size_t i = 0; i < repetitions && outcome == et::Error::Ok; ++i) {
    outcome = called().prepare_repetition(poison);
    hil_running_instruction = &instruction_index(called().method());
    if (outcome == et::Error::Ok) outcome = called().method().execute();
    hil_running_instruction = nullptr;
  }
  sampler::stop();
  if (outcome != et::Error::Ok) return fail(reply, outcome);
  reply.put(static_cast<uint32_t>(sampler::samples().size));
  return Status::kOk;
}

void put_next_instruction(Writer& reply, bool finished) {
  reply.put<int32_t>(finished ? -1 : static_cast<int32_t>(instruction_index(called().method())));
}

// `table` has a list of uses for each instruction from `first` on.
bool find_uses(Bytes table, size_t first, size_t instruction, Bytes& uses) {
  Reader lists(table);
  for (size_t i = first; i <= instruction; ++i) uses = lists.take_list(sizeof(sanitizer::Use));
  return instruction >= first && lists.ok();
}

Status sanitize(Reader& request, Writer& reply) {
  const bool from_start = request.get<uint8_t>() != 0;
  const auto poison = request.get<uint8_t>();
  const auto first = request.get<uint32_t>();
  const Bytes table = request.rest();
  if (!request.ok()) return Status::kBadRequest;
  outcome = from_start ? called().prepare_repetition(poison) : et::Error::Ok;
  if (outcome != et::Error::Ok) return fail(reply, outcome);

  if (from_start) sanitizer::begin(*loaded);
  const size_t& index = instruction_index(called().method());
  hil_running_instruction = &index;
  bool finished = false;
  sanitizer::Findings findings{};
  for (Bytes uses; !finished && !findings.is_damage() && reply.room() > kStepReplyBytes &&
                   find_uses(table, first, index, uses);) {
    reply.put(static_cast<uint32_t>(index));
    outcome = sanitizer::step(*loaded, uses, poison, findings);
    if (outcome != et::Error::Ok) return fail(reply, outcome);
    reply.put(findings);
    finished = !called().method().in_progress();
  }
  hil_running_instruction = nullptr;
  put_next_instruction(reply, finished);
  return Status::kOk;
}

Status step(Reader& request, Writer& reply) {
  const bool from_start = request.get<uint8_t>() != 0;
  const bool with_events = request.get<uint8_t>() != 0;
  const auto limit = request.get<uint16_t>();
  const auto poison = request.get<uint8_t>();
  if (!request.ok()) return Status::kBadRequest;
  outcome = from_start ? called().prepare_repetition(poison) : et::Error::Ok;
  if (outcome != et::Error::Ok) return fail(reply, outcome);

  et::Method& method = called().method();
  tracer.clear();
  set_tracer(method, with_events ? &tracer : nullptr);
  hil_running_instruction = &instruction_index(method);
  const Stopwatch stopwatch;
  bool finished = false;
  for (size_t i = 0; i < limit && !finished && reply.room() > kStepReplyBytes; ++i) {
    const auto index = static_cast<uint32_t>(instruction_index(method));
    const port::Count count = stopwatch.time([] { timed.outcome = step_once(*timed.method); });
    if (outcome != et::Error::Ok) return fail(reply, outcome);
    reply.put(index);
    put_count(reply, count);
    finished = !method.in_progress();
    if (tracer.events().size != 0) break;  // So that the events belong to the last step.
  }
  hil_running_instruction = nullptr;
  set_tracer(method, nullptr);
  put_next_instruction(reply, finished);
  reply.put(static_cast<uint32_t>(tracer.events().size));
  return Status::kOk;
}

// Reads an offset and a limit, and replies with that part of `whole`.
Status put_part(Bytes whole, Reader& request, Writer& reply) {
  const size_t offset = request.get<uint32_t>();
  const size_t limit = request.get<uint16_t>();
  if (!request.ok() || offset > whole.size || limit > kChunkBytes) return Status::kBadRequest;
  reply.append({whole.data + offset, std::min(limit, whole.size - offset)});
  return Status::kOk;
}

Status fetch(Reader& request, Writer& reply) {
  const auto index = request.get<uint32_t>();
  const bool with_crc = request.get<uint8_t>() != 0;
  const et::Span<et::EValue> all = values(called().method());
  if (!request.ok() || index >= all.size()) return Status::kBadRequest;
  const et::EValue& value = all[index];
  if (value.isInt()) {
    reply.put(ValueTag::kInt);
    reply.put(value.toInt());
  } else if (value.isDouble()) {
    reply.put(ValueTag::kDouble);
    reply.put(value.toDouble());
  } else if (value.isBool()) {
    reply.put(ValueTag::kBool);
    reply.put(value.toBool());
  } else if (value.isTensor()) {
    const executorch::aten::Tensor& tensor = value.toTensor();
    const auto* data = static_cast<const uint8_t*>(tensor.const_data_ptr());
    const Bytes content{data, data != nullptr ? tensor.nbytes() : 0};
    reply.put(ValueTag::kTensor);
    reply.put(static_cast<uint8_t>(tensor.scalar_type()));
    reply.put(static_cast<uint8_t>(tensor.dim()));
    reply.put<uint64_t>(reinterpret_cast<uintptr_t>(data));
    reply.put(static_cast<uint32_t>(content.size));
    reply.put(with_crc ? crc32(content) : uint32_t{0});
    for (const auto size : tensor.sizes()) reply.put<int32_t>(size);
    for (const auto dimension : tensor.dim_order()) reply.put<uint8_t>(dimension);
    const size_t room = reply.room();
    const Status status = put_part(content, request, reply);
    // The probe may read the rest.
    if (with_crc && content.size > room - reply.room()) port::flush_data_cache();
    return status;
  } else {
    reply.put(ValueTag::kNone);
  }
  return Status::kOk;
}

// Lists the kernels and backends that really registered, one a line, from the `first` on.
// Given a kernel's name as well, it replies with that kernel's address instead.
Status kernels(Reader& request, Writer& reply) {
  const auto registered = et::get_registered_kernels();
  const size_t total = registered.size() + et::get_num_registered_backends();
  const size_t first = request.get<uint32_t>();
  if (const Bytes wanted = request.rest(); wanted.size != 0) {
    for (const et::Kernel& kernel : registered) {
      const Bytes name = text_bytes(kernel.name_);
      if (!std::equal(name.data, name.data + name.size, wanted.data, wanted.data + wanted.size))
        continue;
      reply.put<uint64_t>(reinterpret_cast<uintptr_t>(kernel.op_));
      return Status::kOk;
    }
    return Status::kBadRequest;
  }
  for (size_t i = first; i < total; ++i) {
    const Bytes name = text_bytes(
        i < registered.size() ? registered[i].name_ : *et::get_backend_name(i - registered.size()));
    if (name.size >= reply.room()) break;
    reply.append(name);
    reply.put('\n');
  }
  return Status::kOk;
}

}  // namespace

const bool kPresent = true;

Status handle(Kind kind, Reader& request, Writer& reply) {
  if (kind == Kind::kKernels) return kernels(request, reply);
  if (kind == Kind::kLoad) return load(request, reply);
  if (!loaded) return Status::kBadRequest;
  if (kind == Kind::kCall) return call(request);
  if (loaded->called() == nullptr) return Status::kBadRequest;
  switch (kind) {
    case Kind::kRun:
      return run(request, reply);
    case Kind::kStep:
      return step(request, reply);
    case Kind::kStack:
      reply.put(stack::used());
      return Status::kOk;
    case Kind::kFetch:
      return fetch(request, reply);
    case Kind::kChecksum:
      reply.put(called().checksum_of(request.take_list(sizeof(uint32_t))));
      return Status::kOk;
    case Kind::kSanitize:
      return sanitize(request, reply);
    case Kind::kSample:
      return sample(request, reply);
    case Kind::kSamples:
      return put_part(sampler::samples(), request, reply);
    case Kind::kEvents:
      return put_part(tracer.events(), request, reply);
    default:
      return Status::kBadRequest;
  }
}

void invalidate(PoolId id) {
  if (id == PoolId::kProgram) loaded.reset();
  if (loaded) loaded->forget_call();
}

}  // namespace hil::runtime
