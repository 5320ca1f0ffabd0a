// The private members of ExecuTorch's Method that the runner needs. Its public interface offers
// them only to an event tracer, and the MCUXpresso SDK's runtime is built without one.
#pragma once

#include <executorch/runtime/executor/method.h>

namespace hil {

namespace et = executorch::runtime;

// ExecuTorch marks it as experimental by deprecating it.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
inline et::Error step_once(et::Method& method) { return method.step(); }
#pragma GCC diagnostic pop

namespace {

inline const size_t& instruction_index(const et::Method& method);
inline et::Span<et::EValue> values(const et::Method& method);
inline void set_tracer(et::Method& method, et::EventTracer* tracer);
// Also when the method stopped half way, which reset_execution() refuses.
inline void rewind(et::Method& method);

// An explicit instantiation may name private members. If ExecuTorch renames one, the build fails
// here; nothing depends on the class's layout.
template <auto State, auto Values, auto ValueCount, auto Tracer>
struct MethodAccess {
  friend const size_t& instruction_index(const et::Method& method) {
    return (method.*State).instr_idx;
  }
  friend et::Span<et::EValue> values(const et::Method& method) {
    return {method.*Values, method.*ValueCount};
  }
  friend void set_tracer(et::Method& method, et::EventTracer* tracer) { method.*Tracer = tracer; }
  friend void rewind(et::Method& method) { method.*State = {}; }
};

template struct MethodAccess<&et::Method::step_state_, &et::Method::values_, &et::Method::n_value_,
                             &et::Method::event_tracer_>;

}  // namespace
}  // namespace hil
