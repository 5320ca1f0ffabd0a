// A user's code that runs two exported models in turn, and prints what they return in hex.
#include <cstdio>

#include "ear_model.h"
#include "tanh_model.h"

static void print(const char* name, const void* data, size_t bytes) {
  std::printf("%s ", name);
  for (size_t i = 0; i < bytes; ++i) std::printf("%02x", static_cast<const uint8_t*>(data)[i]);
  std::printf("\n");
}

// Returns the number of calls that went wrong.
int run_both() {
  float x[16], gains[16], h[32], total[3];
  int wrong = ear_model::run(x, gains, h) == 0;
  wrong += ear_model::init() != 0 || tanh_model::init() != 0;
  for (int utterance = 0; utterance < 2; ++utterance) {
    for (int frame = 0; frame < 3; ++frame) {
      for (int i = 0; i < 16; ++i) x[i] = static_cast<float>(i - 4 * frame) / 8;
      wrong += ear_model::run(x, gains, frame == 1 ? nullptr : h) != 0;
      wrong += tanh_model::run(x, total) != 0;
      print("ear", gains, sizeof gains);
      print("tanh", total, sizeof total);
    }
    wrong += ear_model::reset() != 0 || tanh_model::reset() != 0;
  }
  wrong += ear_model::execute() == 0;
  return wrong + (tanh_model::run(nullptr, total) == 0);
}
