#include "requests.h"

#include <algorithm>
#include <utility>

#include "digest.h"
#include "port.h"
#include "timing.h"

namespace hil {
namespace {

uint32_t requested_baud = 0;
uint32_t spin_iterations = 0;

Status hello(Writer& reply) {
  reply.put(kProtocolVersion);
  reply.put(image_digest());
  reply.put(port::clock_hz());
  reply.put<uint8_t>(runtime::kPresent);
  for (size_t i = 0; i < kPoolCount; ++i) {
    const Pool each = pool(static_cast<PoolId>(i));
    reply.put<uint64_t>(reinterpret_cast<uintptr_t>(each.data));
    reply.put(each.size);
  }
  reply.append(text_bytes(port::facts()));
  return Status::kOk;
}

Status write(Reader& request) {
  const auto id = request.get<PoolId>();
  const auto offset = request.get<uint32_t>();
  const Bytes data = request.rest();
  if (!request.ok() || (id != PoolId::kProgram && id != PoolId::kInput)) return Status::kBadRequest;
  const Pool target = pool(id);
  if (offset > target.size || data.size > target.size - offset) return Status::kBadRequest;
  runtime::invalidate(id);
  std::copy_n(data.data, data.size, target.data + offset);
  if (data.size == 0) port::flush_data_cache();  // The probe is about to write.
  return Status::kOk;
}

Status check_digest(Reader& request) {
  const auto id = request.get<PoolId>();
  if (id >= PoolId::kNone) return Status::kBadRequest;
  Bytes held;
  uint64_t held_digest = 0;
  return take_held(request, pool_bytes(id), held, held_digest) ? Status::kOk : Status::kNotHeld;
}

Status spin(Reader& request, Writer& reply) {
  spin_iterations = request.get<uint32_t>();
  if (spin_iterations == 0) return Status::kBadRequest;
  const Stopwatch stopwatch;
  put_count(reply, stopwatch.time([] { port::spin(spin_iterations); }));
  return Status::kOk;
}

// Serves several requests in one round trip, up to the first that is not done.
Status batch(Reader& requests, Writer& replies) {
  static uint8_t body[kBodyBytes];
  for (Status status = Status::kOk; status == Status::kOk && !requests.at_end();) {
    const auto kind = requests.get<Kind>();
    Reader request(requests.take_list(1));
    if (!requests.ok() || kind == Kind::kBatch) return Status::kBadRequest;
    Writer reply(body, sizeof body);
    status = handle(kind, request, reply);
    if (!reply.ok()) return Status::kBadRequest;
    replies.put(status);
    replies.put(static_cast<uint16_t>(reply.written().size));
    replies.append(reply.written());
  }
  return Status::kOk;
}

}  // namespace

uint64_t image_digest() {
  static uint64_t known = 0;
  if (known == 0) known = digest(port::image());
  return known;
}

bool take_held(Reader& request, Bytes place, Bytes& held, uint64_t& held_digest) {
  held = {place.data, request.get<uint32_t>()};
  held_digest = request.get<uint64_t>();
  return request.ok() && held.size <= place.size && digest(held) == held_digest;
}

uint32_t take_requested_baud() { return std::exchange(requested_baud, 0); }

Status handle(Kind kind, Reader& request, Writer& reply) {
  switch (kind) {
    case Kind::kHello:
      return hello(reply);
    case Kind::kWrite:
      return write(request);
    case Kind::kDigest:
      return check_digest(request);
    case Kind::kBatch:
      return batch(request, reply);
    case Kind::kSpin:
      return spin(request, reply);
    case Kind::kBaud:
      requested_baud = request.get<uint32_t>();
      return requested_baud != 0 ? Status::kOk : Status::kBadRequest;
    default:
      return runtime::handle(kind, request, reply);
  }
}

}  // namespace hil
