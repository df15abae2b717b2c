#include "train/callback.hpp"

namespace tilewise {
namespace {

std::unique_ptr<Callback> make_one(const proto::Callback& spec, const CallbackSetup& setup) {
  using Kind = proto::Callback;
  switch (spec.callback_type_case()) {
    case Kind::kPrint: return make_callback(spec.print(), setup);
    case Kind::kTimer: return make_callback(spec.timer(), setup);
    case Kind::kPrintModelDescription: return make_callback(spec.print_model_description(), setup);
    case Kind::kCheckMetric: return make_callback(spec.check_metric(), setup);
    case Kind::kCheckGradients: return make_callback(spec.check_gradients(), setup);
    case Kind::kDumpGradients: return make_callback(spec.dump_gradients(), setup);
    case Kind::kDumpOutputs: return make_callback(spec.dump_outputs(), setup);
    case Kind::kClipGradientNorm: return std::make_unique<Callback>();  // It is part of the graph.
    case Kind::kMemoryProfiler:
    case Kind::kGpuMemoryUsage:
      setup.notices.add("the {} callback has no effect; 'tilewise plan' shows the memory",
                        choice_of(spec).name);
      return std::make_unique<Callback>();
    case Kind::kProgressBar:
      setup.notices.add(
          "the progress_bar callback has no effect; --progress sets how progress shows");
      return std::make_unique<Callback>();
    case Kind::CALLBACK_TYPE_NOT_SET: reject("it has no kind. Add one, such as 'print {{}}'.");
    default: refuse("this callback");
  }
}

}  // namespace

Callbacks make_callbacks(const CallbackSetup& setup) {
  Callbacks callbacks;
  for_each_callback(setup.model.experiment(), [&](const proto::Callback& spec) {
    callbacks.push_back(make_one(spec, setup));
  });
  return callbacks;
}

}  // namespace tilewise
