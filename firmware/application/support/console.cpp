#include "console.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "digest.h"
#include "fault.h"
#include "vectors.h"

namespace hil {
namespace {

bool has_compared = false;

}  // namespace

void log::write(Bytes text) {
  for (size_t i = 0; i < text.size; ++i) {
    port::write(text.data[i] == '\n' ? text_bytes("\r\n") : Bytes{text.data + i, 1});
  }
}

void log::print(const char* format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  write(text_bytes(line));
}

bool is_the_tested_program() {
  const uint8_t* program = model::program();
  const bool same = program && crc32({program, model::kProgramBytes}) == model::kProgramCrc32;
  if (!same) log::print("The program differs from the one that was tested.\n");
  return same;
}

bool is_as_tested(size_t output, const model::Tensor& tested) {
  const model::TensorInfo& info = model::kOutputs[output];
  const model::Tensor actual = model::output(output);
  const size_t bytes = model::bytes_of(tested, info);
  const bool is_there = actual.data != nullptr || bytes == 0;
  if (!is_there || !std::equal(tested.shape, tested.shape + info.rank, actual.shape)) {
    log::print("%s has another shape.\n", info.name);
    return false;
  }
  has_compared |= bytes > 0;
  const auto* start = static_cast<const uint8_t*>(actual.data);
  const auto* end = start + bytes;
  const auto* wrong = std::mismatch(start, end, static_cast<const uint8_t*>(tested.data)).first;
  if (wrong != end) {
    log::print("%s differs, first in element %ld.\n", info.name,
               static_cast<long>((wrong - start) / info.element_bytes));
  }
  return wrong == end;
}

void print_vector(size_t number, bool passed, port::Count time) {
  log::print("Vector %u: %s, %llu " HIL_UNIT, static_cast<unsigned>(number),
             passed ? "right" : "WRONG", static_cast<unsigned long long>(time.ticks));
  if (const uint32_t hz = port::clock_hz()) {
    log::print(", %llu us", static_cast<unsigned long long>(time.ticks * 1000000 / hz));
  }
  log::print(time.valid ? "\n" : " (the board's two clocks disagree)\n");
}

void finish(bool passed) {
  if (!passed) {
    log::print("FAILED\n");
  } else if (!has_compared) {
    log::print("No output was compared.\nPASSED WEAKLY\n");
  } else if (kVectorsAreWeak) {
    log::print("Wrong code could match these vectors. Export other samples.\nPASSED WEAKLY\n");
  } else {
    log::print("PASSED\n");
  }
#ifdef __linux__
  std::_Exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
#else
  for (uint8_t ignored = 0;;) port::read(&ignored, 1);
#endif
}

void require(int error, const char* what) {
  if (error == 0) return;
  log::print("%s failed with ExecuTorch's error %#x.\n", what, static_cast<unsigned>(error));
  finish(false);
}

void report_fault(const Fault& fault) {
  const bool overflowed = fault.cause == Fault::Cause::kStackOverflow;
  log::print("%s.\n%s", overflowed ? "The stack overflowed" : "A fault", fault.registers);
  finish(false);
}

}  // namespace hil
