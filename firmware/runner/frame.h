// A frame is a message and its CRC-32, COBS-encoded, between two zero bytes.
#pragma once

#include <initializer_list>

#include "bytes.h"
#include "protocol.h"

namespace hil {

class FrameReader {
 public:
  enum class Result { kMore, kMessage, kDamaged };

  Result push(uint8_t byte);

  // Valid after kMessage, until the next push.
  Bytes message() const { return {buffer_, message_size_}; }

 private:
  Result finish();
  void keep(uint8_t byte);

  uint8_t buffer_[kBodyBytes];
  size_t size_ = 0;
  size_t message_size_ = 0;
  uint8_t left_in_block_ = 0;
  bool owes_zero_ = false;
  bool started_ = false;
  bool too_long_ = false;
};

// Sends one message, whose body is the parts joined.
void send(Kind kind, Ticket ticket, std::initializer_list<Bytes> parts = {});

}  // namespace hil
