#include "frame.h"

#include "digest.h"
#include "port.h"

namespace hil {
namespace {

constexpr uint8_t kFullBlock = 0xFF;

// Encodes block by block, so that no second copy of a message is needed.
class FrameWriter {
 public:
  void add(Bytes bytes) {
    crc_ = crc32(bytes, crc_);
    for (size_t i = 0; i < bytes.size; ++i) {
      if (bytes.data[i] != 0) out_[size_++] = bytes.data[i];
      if (bytes.data[i] == 0 || size_ - block_ == kFullBlock) next_block();
    }
  }

  void finish() {
    const uint32_t crc = crc_;
    add(bytes_of(crc));
    out_[block_] = static_cast<uint8_t>(size_ - block_);
    out_[size_++] = 0;
    port::write({out_, size_});
  }

 private:
  void next_block() {
    out_[block_] = static_cast<uint8_t>(size_ - block_);
    if (size_ + kFullBlock + 1 > sizeof out_) {
      port::write({out_, size_});
      size_ = 0;
    }
    block_ = size_++;
  }

  uint8_t out_[768] = {0};  // Starts with the opening zero.
  size_t block_ = 1;
  size_t size_ = 2;
  uint32_t crc_ = 0;
};

}  // namespace

FrameReader::Result FrameReader::push(uint8_t byte) {
  if (byte == 0) return finish();
  started_ = true;
  if (left_in_block_ != 0) {
    keep(byte);
    --left_in_block_;
  } else {
    if (owes_zero_) keep(0);
    left_in_block_ = static_cast<uint8_t>(byte - 1);
    owes_zero_ = byte != kFullBlock;
  }
  return Result::kMore;
}

void FrameReader::keep(uint8_t byte) {
  if (size_ == sizeof buffer_) {
    too_long_ = true;
  } else {
    buffer_[size_++] = byte;
  }
}

FrameReader::Result FrameReader::finish() {
  if (!started_) return Result::kMore;
  bool sound = !too_long_ && left_in_block_ == 0 && size_ > sizeof(uint32_t);
  if (sound) {
    message_size_ = size_ - sizeof(uint32_t);
    sound = Reader({buffer_ + message_size_, sizeof(uint32_t)}).get<uint32_t>() == crc32(message());
  }
  size_ = left_in_block_ = 0;
  owes_zero_ = started_ = too_long_ = false;
  return sound ? Result::kMessage : Result::kDamaged;
}

void send(Kind kind, Ticket ticket, std::initializer_list<Bytes> parts) {
  FrameWriter frame;
  frame.add(bytes_of(kind));
  frame.add(bytes_of(ticket));
  for (const Bytes part : parts) frame.add(part);
  frame.finish();
}

}  // namespace hil
