#pragma once

#include <cstdint>

#include "bytes.h"

namespace hil {

// zlib's CRC-32. Pass an earlier result as `crc` to continue it.
uint32_t crc32(Bytes bytes, uint32_t crc = 0);

// Several times quicker, for telling whether memory has changed. The host never computes it.
uint32_t checksum(Bytes bytes, uint32_t sum = 0);

// CRC-32 above Adler-32: cheap on a microcontroller, and wide enough to name images and programs.
uint64_t digest(Bytes bytes);

}  // namespace hil
