#include "log.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>

namespace hil::log {
namespace {

// The start is kept rather than the end: the first error is the one that explains the rest.
constexpr char kCutNotice[] = "\n[log cut short]\n";
constexpr size_t kTextCapacity = kCapacity - sizeof kCutNotice;

uint8_t buffer[kCapacity];
size_t size = 0;
bool muted = false;

}  // namespace

Mute::Mute() { muted = true; }

Mute::~Mute() { muted = false; }

void write(Bytes text) {
  if (muted || size > kTextCapacity) return;
  const size_t kept = std::min(text.size, kTextCapacity - size);
  std::copy_n(text.data, kept, buffer + size);
  size += kept;
  if (kept < text.size) {
    std::copy_n(kCutNotice, sizeof kCutNotice - 1, buffer + size);
    size += sizeof kCutNotice - 1;
  }
}

void print(const char* format, ...) {
  char line[320];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  write(text_bytes(line));
}

Bytes take() {
  const Bytes taken{buffer, size};
  size = 0;
  return taken;
}

}  // namespace hil::log
