// Runs the model's test vectors, and prints a verdict and the time. `model` is its library.
#include "console.h"
#include "vectors.h"

using hil::require;

int main() {
  hil::port::init();  // Clocks, the serial port and the NPU.
  hil::log::print("\nModel %s\n%s", model::kName, hil::port::facts());
  bool passed = hil::is_the_tested_program();
  require(model::init(), "Loading the model");

  // In a product, this is the loop over frames, and calls model::run() with your buffers.
  for (size_t n = 0; n < hil::kVectorCount; ++n) {
    const hil::Vector& vector = hil::kVectors[n];
    require(model::set_inputs(vector.inputs), "Setting the inputs");

    const hil::port::Stamp start = hil::port::now();
    require(model::execute(), "The inference");
    const hil::port::Count time = hil::port::elapsed(start, hil::port::now());

    bool same = true;
    for (size_t i = 0; i < model::kOutputs.size(); ++i) {
      same &= hil::is_as_tested(i, vector.outputs[i]);
    }
    hil::print_vector(n, same, time);
    passed &= same;
  }
  hil::finish(passed);
}
