// A program with the methods that the host will call.
#pragma once

#include <executorch/runtime/executor/program.h>

#include <optional>

#include "loaded_method.h"
#include "memory_loader.h"

namespace hil {

class LoadedProgram {
 public:
  explicit LoadedProgram(Bytes pte) : pte_(pte), loader_(pte) {}

  // Reads the rest of a LOAD request, and replies with a count for each method.
  et::Error load(Reader& request, Writer& reply);

  // False if there is no such method.
  bool begin_call(size_t method, Bytes inputs);
  void forget_call() { called_ = nullptr; }
  // Null unless a call has begun.
  LoadedMethod* called() { return called_; }

  Bytes pte() const { return pte_; }
  ProgramMemory& memory() { return memory_; }

 private:
  static constexpr size_t kMaxMethods = 16;

  Bytes pte_;
  MemoryLoader loader_;
  ProgramMemory memory_;
  std::optional<et::Program> program_;
  std::optional<LoadedMethod> methods_[kMaxMethods];
  LoadedMethod* called_ = nullptr;
};

}  // namespace hil
