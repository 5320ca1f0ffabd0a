// Turns frames into requests, and runs each request once however often it arrives.
#pragma once

#include "frame.h"
#include "log.h"

namespace hil {

class Server {
 public:
  // Returns whether the byte completed a sound frame.
  bool push(uint8_t byte);

 private:
  void receive(Bytes message);
  void serve(Kind kind, Reader& request);

  FrameReader frames_;
  bool has_session_ = false;
  // The last reply is kept, to answer a resent request.
  uint8_t body_[kBodyBytes];
  uint8_t log_[log::kCapacity];
  uint16_t body_size_ = 0;
  uint16_t log_size_ = 0;
  Status status_ = Status::kOk;
};

}  // namespace hil
