// The requests that load, run and inspect a program.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/runtime.h>

#include "delegate_tracer.h"
#include "digest.h"
#include "embedded.h"
#include "loaded_program.h"
#include "requests.h"
#include "timing.h"

namespace hil::runtime {
namespace {

constexpr size_t kMaxRepetitions = kChunkBytes / (kCountBytes + sizeof(uint32_t));

std::optional<LoadedProgram> loaded;
uint64_t program_digest = 0;
DelegateTracer tracer;
// Timed work is a plain function, so its result comes back here.
et::Error outcome = et::Error::Ok;

Status fail(Writer& reply, et::Error error) {
  reply.clear();
  put_trouble(reply, static_cast<uint32_t>(error));
  hil_running_instruction = nullptr;
  loaded.reset();
  return Status::kFailed;
}

Status load(Reader& request, Writer& reply) {
  et::runtime_init();
  loaded.reset();
  const Bytes embedded = embedded_program();
  if (request.get<uint8_t>() != 0 && embedded.size <= pool(PoolId::kProgram).size) {
    // The NPU cannot read flash, so even an embedded program runs from its pool.
    std::copy_n(embedded.data, embedded.size, pool(PoolId::kProgram).data);
  }
  Bytes pte;
  if (!take_held(request, PoolId::kProgram, pte, program_digest)) return Status::kNotHeld;
  char name[256] = {};
  const Bytes text = request.take(request.get<uint8_t>());
  std::copy_n(text.data, text.size, name);
  const Bytes state = request.rest();
  if (!request.ok()) return Status::kBadRequest;
  static const size_t kLoading = SIZE_MAX;
  hil_running_instruction = &kLoading;
  const et::Error error = loaded.emplace(pte).load(name, state);
  hil_running_instruction = nullptr;
  return error == et::Error::Ok ? Status::kOk : fail(reply, error);
}

Status call(Reader& request) {
  loaded->forget_call();
  Bytes inputs;
  uint64_t inputs_digest = 0;
  if (!take_held(request, PoolId::kInput, inputs, inputs_digest)) return Status::kNotHeld;
  loaded->begin_call(inputs);
  return Status::kOk;
}

// A failed execute() forgets where it was; a failed step() does not.
void step_to_failure() {
  const log::Mute repeated_messages;
  et::Error error = loaded->prepare_repetition();
  // Bounded, since the failure may be the runtime's own guard against an endless loop.
  for (int i = 0; i < 1000000 && error == et::Error::Ok; ++i) error = loaded->method().step();
  if (error != outcome) hil_running_instruction = nullptr;
}

Status run(Reader& request, Writer& reply) {
  const auto repetitions = request.get<uint16_t>();
  if (!loaded->has_call() || repetitions > kMaxRepetitions) return Status::kBadRequest;
  reply.put(image_digest());
  reply.put(program_digest);
  const Stopwatch stopwatch;
  for (size_t i = 0; i < repetitions; ++i) {
    outcome = loaded->prepare_repetition();
    if (outcome != et::Error::Ok) return fail(reply, outcome);
    hil_running_instruction = &instruction_index(loaded->method());
    put_count(reply, stopwatch.time([] { outcome = loaded->method().execute(); }));
    if (outcome != et::Error::Ok) {
      step_to_failure();
      return fail(reply, outcome);
    }
    hil_running_instruction = nullptr;
    reply.put(loaded->outputs_crc());
  }
  loaded->put_peaks(reply);
  return Status::kOk;
}

Status step(Reader& request, Writer& reply) {
  const bool from_start = request.get<uint8_t>() != 0;
  const bool with_events = request.get<uint8_t>() != 0;
  const auto limit = request.get<uint16_t>();
  if (!request.ok() || !loaded->has_call()) return Status::kBadRequest;
  outcome = from_start ? loaded->prepare_repetition() : et::Error::Ok;
  if (outcome != et::Error::Ok) return fail(reply, outcome);

  et::Method& method = loaded->method();
  tracer.clear();
  set_tracer(method, with_events ? &tracer : nullptr);
  hil_running_instruction = &instruction_index(method);
  const Stopwatch stopwatch;
  bool finished = false;
  for (size_t i = 0; i < limit && !finished && reply.room() > 64; ++i) {
    const auto index = static_cast<uint32_t>(instruction_index(method));
    const port::Count count = stopwatch.time([] { outcome = loaded->method().step(); });
    if (outcome != et::Error::Ok) return fail(reply, outcome);
    reply.put(index);
    put_count(reply, count);
    finished = !method.in_progress();
    if (tracer.events().size != 0) break;  // So that the events belong to the last step.
  }
  hil_running_instruction = nullptr;
  set_tracer(method, nullptr);
  reply.put<int32_t>(finished ? -1 : static_cast<int32_t>(instruction_index(method)));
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
  const et::Span<et::EValue> all = values(loaded->method());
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
    return put_part(content, request, reply);
  } else {
    reply.put(ValueTag::kNone);
  }
  return Status::kOk;
}

// Lists the kernels and backends that really registered, one a line, from the `first` on.
Status kernels(Reader& request, Writer& reply) {
  const auto registered = et::get_registered_kernels();
  const size_t total = registered.size() + et::get_num_registered_backends();
  for (size_t i = request.get<uint32_t>(); i < total; ++i) {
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
  switch (kind) {
    case Kind::kCall:
      return call(request);
    case Kind::kRun:
      return run(request, reply);
    case Kind::kStep:
      return step(request, reply);
    case Kind::kFetch:
      return fetch(request, reply);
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
