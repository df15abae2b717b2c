#include <ostream>

#include <fmt/ranges.h>

#include "base/file.hpp"
#include "train/callback.hpp"

namespace tilewise {
namespace {

using Config = proto::Callback::CallbackDumpGradients;

/// Writes each trained weights object's gradient as a matrix in text.
class DumpGradients final : public Callback {
 public:
  DumpGradients(const Config& config, const Model& model)
      : basename_(config.basename()),
        interval_(or_default<Index>(config.interval(), 1)),
        first_output_(1 + count_of(model.metrics())) {
    if (interval_ < 0) reject("interval is {}. Use a positive number of steps.", interval_);
    for (const Weights* weights : model.trained_weights()) {
      if (weights->name().find('/') != std::string::npos) {
        reject("the name of the weights '{}' cannot be part of a file's. Remove the '/'.",
               weights->name());
      }
    }
    bool is_earlier = true;
    for_each_callback(model.experiment(), [&](const proto::Callback& spec) {
      is_earlier = is_earlier && &spec.dump_gradients() != &config;
      if (is_earlier && spec.has_dump_gradients())
        first_output_ += count_of(model.trained_weights());
    });
  }

  void on_train_begin(Run& run) override {
    if (run.learner.runtime.communicator.rank() == 0) require_writable(basename_ + "model0");
  }

  void on_step_end(Run& run, const Pass& pass, const std::vector<Array>& outputs) override {
    const Learner& learner = run.learner;
    if (learner.step % interval_ != 0 || learner.runtime.communicator.rank() > 0) return;
    int output = first_output_;
    for (const Weights* weights : learner.model.trained_weights()) {
      const std::span values(outputs[output++].values);
      const std::string path = fmt::format("{}model0-epoch{}-step{}-{}-Gradient.txt", basename_,
                                           pass.epoch, learner.step, weights->name());
      write_file(path, [&](std::ostream& file) {
        for (Index first = 0; first < weights->size(); first += weights->width) {
          file << fmt::format("{}\n", fmt::join(values.subspan(first, weights->width), " "));
        }
      });
    }
  }

 private:
  std::string basename_;
  Index interval_;
  int first_output_;
};

}  // namespace

std::unique_ptr<Callback> make_callback(const Config& config, const CallbackSetup& setup) {
  return std::make_unique<DumpGradients>(config, setup.model);
}

}  // namespace tilewise
