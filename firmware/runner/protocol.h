// The messages of the link. docs/protocol.md describes them; harness/device/_protocol.py is the
// other end.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hil {

inline constexpr uint16_t kProtocolVersion = 2;

// The most data that one message carries, and the room for the fields around it.
inline constexpr size_t kChunkBytes = 4096;
inline constexpr size_t kBodyBytes = kChunkBytes + 256;

enum class Kind : uint8_t {
  kHello = 1,
  kWrite = 2,
  kLoad = 3,
  kCall = 4,
  kRun = 5,
  kStep = 6,
  kFetch = 7,
  kEvents = 8,
  kKernels = 9,
  kBaud = 10,
  kSpin = 11,
  kDigest = 12,
  kBatch = 13,
  kChecksum = 14,
  kSanitize = 15,
  kSample = 16,
  kSamples = 17,
  kStack = 18,

  kReply = 0x80,
  kStarted = 0x81,
  kNoSession = 0x82,
  kDamaged = 0x83,
  kBooted = 0x84,
  kFault = 0x85,
};

enum class Status : uint8_t {
  kOk = 0,
  kBadRequest = 1,
  kNotHeld = 2,  // The pool does not hold the bytes that the request names.
  kFailed = 3,   // The runtime refused; the body is a Trouble.
  kNoRuntime = 4,
  kUnable = 5,  // The board cannot cache its pools, or cannot sample.
};

enum class ValueTag : uint8_t { kNone = 0, kTensor = 1, kInt = 2, kDouble = 3, kBool = 4 };

// Which request a message is, or answers.
struct Ticket {
  uint32_t session;
  uint32_t sequence;
};

}  // namespace hil
