// A delegate that doubles a float tensor, and reports its work in both ways that delegates do.
#define ET_EVENT_TRACER_ENABLED
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/event_tracer_hooks_delegate.h>

#include "port.h"

namespace {

namespace et = executorch::runtime;

class DoublingBackend final : public et::BackendInterface {
 public:
  bool is_available() const override { return true; }

  et::Result<et::DelegateHandle*> init(et::BackendInitContext&, et::FreeableBuffer* processed,
                                       et::ArrayRef<et::CompileSpec>) const override {
    return processed;
  }

  et::Error execute(et::BackendExecutionContext& context, et::DelegateHandle*,
                    et::Span<et::EValue*> arguments) const override {
    const auto entry =
        et::event_tracer_start_profiling_delegate(context.event_tracer(), "double", -1);
    const auto& input = arguments[0]->toTensor();
    float* output = arguments[1]->toTensor().mutable_data_ptr<float>();
    for (ssize_t i = 0; i < input.numel(); ++i) output[i] = 2 * input.const_data_ptr<float>()[i];
    hil::port::spin(5000);
    et::event_tracer_end_profiling_delegate(context.event_tracer(), entry);
    // As Neutron does: no name, a running number, times of its own and a byte of metadata.
    for (uint8_t kernel = 0; kernel < 250; ++kernel) {
      et::event_tracer_log_profiling_delegate(context.event_tracer(), nullptr, kernel, 100 * kernel,
                                              100 * kernel + 40, &kernel, 1);
    }
    return et::Error::Ok;
  }
};

DoublingBackend backend;
const et::Error registered = et::register_backend({"DoublingBackend", &backend});

}  // namespace
