#include "trouble.h"

#include "frame.h"
#include "log.h"
#include "port.h"

const volatile size_t* volatile hil_running_instruction = nullptr;

namespace hil {
namespace {

constexpr int32_t kIdle = -2;

PoolId exhausted_pool = PoolId::kNone;
uint64_t exhausted_need = 0;

void wait_for_request() {
  bool inside_frame = false;
  for (uint8_t byte = 0;;) {
    if (port::read(&byte, 1) == 0) continue;
    if (byte == 0 && inside_frame) return;
    inside_frame = byte != 0;
  }
}

}  // namespace

Ticket current_ticket{};

void note_exhausted(PoolId id, uint64_t needed) {
  if (exhausted_pool != PoolId::kNone) return;
  exhausted_pool = id;
  exhausted_need = needed;
}

void forget_exhausted() { exhausted_pool = PoolId::kNone; }

void put_trouble(Writer& body, uint32_t error) {
  const volatile size_t* running = hil_running_instruction;
  body.put(error);
  body.put(running != nullptr ? static_cast<int32_t>(*running) : kIdle);
  body.put(exhausted_pool);
  body.put(exhausted_need);
}

// Says so again to every request.
void report_fault(const Fault& fault) {
  uint8_t buffer[sizeof(Fault) + 32];
  Writer body(buffer, sizeof buffer);
  put_trouble(body, 0);
  const Bytes registers = text_bytes(fault.registers);
  body.put(fault.cause);
  body.put(fault.depth);
  body.put(static_cast<uint8_t>(registers.size));
  for (size_t i = 0; i < fault.depth; ++i) body.put(fault.trace[i]);
  body.append(registers);
  const Bytes text = log::take();
  for (;;) {
    send(Kind::kFault, current_ticket, {body.written(), text});
    wait_for_request();
  }
}

}  // namespace hil
