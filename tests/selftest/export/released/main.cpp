// Loads the model, runs its test vectors, and prints a verdict and the time.
#include <executorch/runtime/executor/program.h>
#include <executorch/runtime/platform/runtime.h>

#include "console.h"
#include "executor/memory_loader.h"
#include "model.h"
#include "model_memory.h"
#include "tensors.h"
#include "vectors.h"

namespace et = executorch::runtime;
using hil::require;

int main() {
  hil::port::init();  // Clocks, the serial port and the NPU.
  hil::log::print("\nModel %s\n%s", model::kName, hil::port::facts());
  et::runtime_init();

  const hil::Bytes pte = model::prepare_memory();
  bool passed = hil::is_the_tested_program(pte);
  hil::MemoryLoader loader(pte);
  et::Result<et::Program> program = et::Program::load(&loader);
  require(program.error(), "Loading the program");

  et::MemoryAllocator method_arena(model::kMethodArenaBytes, model::method_arena);
  et::MemoryAllocator temp_arena(model::kTempArenaBytes, model::temp_arena);
  et::HierarchicalAllocator planned({model::planned_arenas, model::kPlannedArenaBytes.size()});
  et::MemoryManager memory(&method_arena, &planned, &temp_arena);
  et::Result<et::Method> method = program->load_method(model::kMethod, &memory);
  require(method.error(), "Loading the method");

  // In a product, this is the loop over frames.
  for (size_t n = 0; n < model::kVectorCount; ++n) {
    const model::Vector& vector = model::kVectors[n];

    // An execution may overwrite its inputs, so each one gets them all anew.
    for (size_t i = 0; i < model::kInputs.size(); ++i) {
      require(hil::set_input(*method, i, vector.inputs[i]), "Setting an input");
    }
    if (n > 0) require(hil::restore_feedback(*method), "Feeding an output back");

    const hil::port::Stamp start = hil::port::now();
    require(method->execute(), "The inference");
    const hil::port::Count time = hil::port::elapsed(start, hil::port::now());

    hil::save_feedback(*method);
    bool same = true;
    for (size_t i = 0; i < model::kOutputs.size(); ++i) {
      same &= hil::is_as_tested(method->get_output(i).toTensor(), i, vector.outputs[i]);
    }
    hil::print_vector(n, same, time);
    passed &= same;
  }
  hil::finish(passed);
}
