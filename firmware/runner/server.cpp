#include "server.h"

#include <algorithm>

#include "requests.h"
#include "trouble.h"

namespace hil {
namespace {

// These may take long, so the host is told to stop resending and wait.
bool takes_long(Kind kind) {
  return kind == Kind::kLoad || kind == Kind::kRun || kind == Kind::kStep || kind == Kind::kSpin ||
         kind == Kind::kBatch || kind == Kind::kSanitize || kind == Kind::kSample;
}

}  // namespace

bool Server::push(uint8_t byte) {
  const FrameReader::Result result = frames_.push(byte);
  if (result == FrameReader::Result::kDamaged) send(Kind::kDamaged, current_ticket);
  if (result == FrameReader::Result::kMessage) receive(frames_.message());
  return result == FrameReader::Result::kMessage;
}

void Server::receive(Bytes message) {
  Reader request(message);
  const auto kind = request.get<Kind>();
  const auto ticket = request.get<Ticket>();
  // A line that echoes must not make the runner talk to itself.
  if (!request.ok() || kind >= Kind::kReply) return;

  const bool same_session = has_session_ && ticket.session == current_ticket.session;
  if (!same_session && kind != Kind::kHello) return send(Kind::kNoSession, ticket);
  if (same_session && ticket.sequence < current_ticket.sequence) return;
  if (!same_session || ticket.sequence > current_ticket.sequence) {
    has_session_ = true;
    current_ticket = ticket;
    serve(kind, request);
  }
  send(Kind::kReply, ticket,
       {bytes_of(status_), bytes_of(body_size_), {body_, body_size_}, {log_, log_size_}});
}

void Server::serve(Kind kind, Reader& request) {
  if (takes_long(kind)) send(Kind::kStarted, current_ticket);
  forget_exhausted();
  Writer reply(body_, sizeof body_);
  status_ = handle(kind, request, reply);
  if (!reply.ok()) status_ = Status::kBadRequest;
  body_size_ = static_cast<uint16_t>(reply.written().size);
  const Bytes text = log::take();
  std::copy_n(text.data, text.size, log_);
  log_size_ = static_cast<uint16_t>(text.size);
}

}  // namespace hil
