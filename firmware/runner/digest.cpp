#include "digest.h"

#include <algorithm>
#include <array>

namespace hil {
namespace {

constexpr std::array<uint32_t, 256> kCrcTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xEDB88320 : 0);
    table[byte] = crc;
  }
  return table;
}();

uint32_t adler32(Bytes bytes) {
  constexpr uint32_t kModulus = 65521;
  constexpr size_t kBytesBeforeOverflow = 5552;
  uint32_t low = 1;
  uint32_t high = 0;
  for (size_t i = 0; i < bytes.size;) {
    for (const size_t end = std::min(bytes.size, i + kBytesBeforeOverflow); i < end; ++i) {
      low += bytes.data[i];
      high += low;
    }
    low %= kModulus;
    high %= kModulus;
  }
  return high << 16 | low;
}

}  // namespace

uint32_t crc32(Bytes bytes, uint32_t crc) {
  crc = ~crc;
  for (size_t i = 0; i < bytes.size; ++i) {
    crc = (crc >> 8) ^ kCrcTable[(crc ^ bytes.data[i]) & 0xFF];
  }
  return ~crc;
}

uint32_t checksum(Bytes bytes, uint32_t sum) {
  const auto add = [&](uint32_t word) {
    sum = (sum ^ word) * 0x9E3779B1 + 1;
    sum ^= sum >> 15;
  };
  size_t i = 0;
  for (uint32_t word = 0; i + sizeof word <= bytes.size; i += sizeof word) {
    std::memcpy(&word, bytes.data + i, sizeof word);
    add(word);
  }
  for (; i < bytes.size; ++i) add(bytes.data[i]);
  return sum;
}

uint64_t digest(Bytes bytes) { return uint64_t{crc32(bytes)} << 32 | adler32(bytes); }

}  // namespace hil
