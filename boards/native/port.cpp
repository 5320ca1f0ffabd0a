// The serial port is standard input and output: the master side of a pseudo-terminal.
#include "port.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "faults.h"

namespace hil::port {
namespace {

uint64_t nanoseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<uint64_t>(time.tv_sec) * 1000000000 + static_cast<uint64_t>(time.tv_nsec);
}

}  // namespace

void init() {
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  catch_faults();
}

size_t read(uint8_t* data, size_t capacity) {
  const ssize_t count = ::read(STDIN_FILENO, data, capacity);
  if (count > 0) return static_cast<size_t>(count);
  if (count < 0 && errno == EINTR) return 0;
  _exit(0);  // The host has gone.
}

void write(Bytes bytes) {
  for (size_t done = 0; done < bytes.size;) {
    const ssize_t count = ::write(STDOUT_FILENO, bytes.data + done, bytes.size - done);
    if (count < 0 && errno != EINTR) _exit(0);
    if (count > 0) done += static_cast<size_t>(count);
  }
}

bool set_baud(uint32_t) { return false; }

uint32_t milliseconds() { return static_cast<uint32_t>(nanoseconds(CLOCK_MONOTONIC) / 1000000); }

void begin_measuring() {}

void end_measuring() {}

// The operating system's clock needs no second one to vouch for it.
Stamp now() { return {nanoseconds(CLOCK_MONOTONIC), 0}; }

Count elapsed(const Stamp& start, const Stamp& end) { return {end.counter - start.counter, true}; }

uint32_t clock_hz() { return 1000000000; }

Bytes image() {
  const int file = open("/proc/self/exe", O_RDONLY);
  const auto size = static_cast<size_t>(lseek(file, 0, SEEK_END));
  void* content = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  return content == MAP_FAILED ? Bytes{} : Bytes{static_cast<const uint8_t*>(content), size};
}

void spin(uint32_t iterations) {
  for (uint32_t i = 0; i < iterations; ++i) asm volatile("");
}

}  // namespace hil::port
