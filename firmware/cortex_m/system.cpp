// What newlib and the runner expect of a bare Cortex-M.
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>

#include "log.h"
#include "port.h"

extern "C" {

extern const uint8_t __image_start[], __image_end[];
extern uint8_t __HeapBase[], __HeapLimit[];

// The runner allocates nothing, but newlib's number formatting and a few kernels do.
void* _sbrk(ptrdiff_t increment) {
  static uint8_t* end = __HeapBase;
  if (increment > __HeapLimit - end) {
    hil::log::print("The C library's heap is full.\n");
    errno = ENOMEM;
    return reinterpret_cast<void*>(-1);
  }
  end += increment;
  return end - increment;
}

// Whatever a library prints goes to the log.
int _write(int, const char* data, int size) {
  hil::log::write({reinterpret_cast<const uint8_t*>(data), static_cast<size_t>(size)});
  return size;
}

int _read(int, char*, int) { return 0; }
int _close(int) { return -1; }
int _lseek(int, int, int) { return -1; }
int _isatty(int) { return 1; }
int _getpid() { return 1; }
int _kill(int, int) { std::abort(); }
void _exit(int) { std::abort(); }

// A character device is line-buffered, so a printed line reaches the log at once.
int _fstat(int, struct stat* status) {
  *status = {};
  status->st_mode = S_IFCHR;
  return 0;
}

// Seeds the random-number kernels. It is no source of real entropy.
int getentropy(void* buffer, size_t size) {
  static uint32_t state = 1;
  for (size_t i = 0; i < size; ++i) {
    state = state * 1664525 + 1013904223;
    static_cast<uint8_t*>(buffer)[i] = static_cast<uint8_t>(state >> 24);
  }
  return 0;
}

}  // extern "C"

namespace hil::port {

Bytes image() { return {__image_start, static_cast<size_t>(__image_end - __image_start)}; }

void spin(uint32_t iterations) { asm volatile("1: subs %0, #1\n bne 1b" : "+r"(iterations)::"cc"); }

}  // namespace hil::port
