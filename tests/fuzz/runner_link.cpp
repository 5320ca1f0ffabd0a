// The runner's frame parser and server on a port made of memory, for libFuzzer and for ctypes.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "port.h"
#include "server.h"

namespace {

std::vector<uint8_t> written;

std::vector<uint8_t> frame_of(hil::Kind kind, hil::Ticket ticket, hil::Bytes body) {
  written.clear();
  hil::send(kind, ticket, {body});
  return written;
}

// Whatever came before, a sound frame must be read as it was sent.
void require_round_trip(hil::Bytes noise) {
  const auto reader = std::make_unique<hil::FrameReader>();
  for (size_t i = 0; i < noise.size; ++i) reader->push(noise.data[i]);
  const hil::Bytes body{noise.data, std::min(noise.size, hil::kChunkBytes)};
  auto result = hil::FrameReader::Result::kMore;
  for (const uint8_t byte : frame_of(hil::Kind::kWrite, {1, 2}, body)) result = reader->push(byte);
  const size_t header = sizeof(hil::Kind) + sizeof(hil::Ticket);
  if (result != hil::FrameReader::Result::kMessage ||
      reader->message().size != header + body.size ||
      !std::equal(body.data, body.data + body.size, reader->message().data + header)) {
    std::abort();
  }
}

}  // namespace

namespace hil::port {

void write(Bytes bytes) { written.insert(written.end(), bytes.data, bytes.data + bytes.size); }
size_t read(uint8_t*, size_t) { return 0; }
void begin_measuring() {}
void end_measuring() {}
Stamp now() { return {}; }
Count elapsed(const Stamp&, const Stamp&) { return {0, true}; }
uint32_t clock_hz() { return 0; }
const char* facts() { return ""; }
Bytes image() { return text_bytes("image"); }
void spin(uint32_t) {}

}  // namespace hil::port

// Frames again each message that the parser accepts. Returns how many bytes that made.
extern "C" size_t parse_and_frame(const uint8_t* data, size_t size, uint8_t* out) {
  const auto reader = std::make_unique<hil::FrameReader>();
  written.clear();
  for (size_t i = 0; i < size; ++i) {
    if (reader->push(data[i]) != hil::FrameReader::Result::kMessage) continue;
    hil::Reader message(reader->message());
    const auto kind = message.get<hil::Kind>();
    const auto ticket = message.get<hil::Ticket>();
    if (message.ok()) hil::send(kind, ticket, {message.rest()});
  }
  return static_cast<size_t>(std::copy(written.begin(), written.end(), out) - out);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  require_round_trip({data, size});
  const auto server = std::make_unique<hil::Server>();
  for (size_t i = 0; i < size; ++i) server->push(data[i]);
  // A fuzzer cannot guess a CRC, so the same bytes also arrive as the body of a sound request.
  for (const uint8_t byte : frame_of(hil::Kind::kHello, {1, 1}, {})) server->push(byte);
  if (size == 0) return 0;
  const auto kind = static_cast<hil::Kind>(data[0]);
  for (const uint8_t byte : frame_of(kind, {1, 2}, {data + 1, size - 1})) server->push(byte);
  return 0;
}
