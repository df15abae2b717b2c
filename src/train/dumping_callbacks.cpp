#include <filesystem>

#include "base/file.hpp"
#include "base/text.hpp"
#include "io/array_writer.hpp"
#include "train/callback.hpp"

namespace tilewise {
namespace {

Index checked_interval(Index steps, std::string_view field) {
  if (steps < 0) reject("{} is {}. Use a positive number of steps.", field, steps);
  return or_default<Index>(steps, 1);
}

std::string for_a_path(const std::string& name) {
  if (name.find('/') != std::string::npos || name == "..")
    reject("the name '{}' cannot be part of a file's. Rename it.", name);
  return name;
}

bool is_writer(const Run& run) { return run.learner.runtime.communicator.rank() == 0; }

/// Writes each trained weights object's gradient as a matrix in text.
class DumpGradients final : public Callback {
 public:
  DumpGradients(const proto::Callback::CallbackDumpGradients& config, const Model& model)
      : basename_(config.basename()),
        interval_(checked_interval(config.interval(), "interval")),
        first_output_(1 + count_of(model.metrics())) {
    for (const Weights* weights : model.trained_weights()) for_a_path(weights->name());
    bool is_earlier = true;
    for_each_callback(model.experiment(), [&](const proto::Callback& spec) {
      is_earlier = is_earlier && &spec.dump_gradients() != &config;
      if (is_earlier && spec.has_dump_gradients())
        first_output_ += count_of(model.trained_weights());
    });
  }

  void on_train_begin(Run& run) override {
    if (is_writer(run)) require_writable(basename_ + "model0");
  }

  void on_step_end(Run& run, const Pass& pass, const std::vector<Array>& outputs) override {
    const Learner& learner = run.learner;
    if (learner.step % interval_ != 0 || !is_writer(run)) return;
    int output = first_output_;
    for (const Weights* weights : learner.model.trained_weights()) {
      const std::string path = fmt::format("{}model0-epoch{}-step{}-{}-Gradient.txt", basename_,
                                           pass.epoch, learner.step, weights->name());
      write_table(path, outputs[output++], weights->width, " ",
                  weights->type.dtype == DType::f32 ? 9 : 17);
    }
  }

 private:
  std::string basename_;
  Index interval_;
  int first_output_;
};

/// Writes the outputs of some layers. It runs their forward pass once more, so that steps without a
/// dump lose no fusion and gather nothing.
class DumpOutputs final : public Callback {
 public:
  DumpOutputs(const proto::Callback::CallbackDumpOutputs& config, const Model& model)
      : layers_(words(config.layers())),
        modes_(parse_modes(config.execution_modes())),
        interval_(checked_interval(config.batch_interval(), "batch_interval")),
        format_(or_default(config.format(), "csv")),
        folder_(std::filesystem::path(or_default(config.directory(), ".")) /
                for_a_path(or_default(model.experiment().root.trainer().name(), "trainer0")) /
                for_a_path(model.name())) {
    parse_choice<bool>(format_, "format",
                       {{"csv", true}, {"tsv", true}, {"npy", true}, {"npz", true}});
    if (layers_.empty()) {
      for (const WiredLayer& layer : model.wiring().layers) layers_.push_back(layer.name);
    }
    for (const std::string& name : layers_) model.wiring().find(for_a_path(name));
  }

  void on_train_begin(Run& run) override {
    std::error_code reported_below;
    if (!is_writer(run)) return;
    std::filesystem::create_directories(folder_, reported_below);
    require_writable(folder_ / "sgd");
  }

  void on_step_begin(Run& run, const Pass& pass, Interval places) override {
    const Index step = steps_[pass.mode]++;
    if (std::ranges::count(modes_, pass.mode) == 0 || step % interval_ != 0) return;
    const std::vector<Array> outputs = run.learner.outputs_of(layers_, pass.mode, places);
    if (!is_writer(run)) return;
    constexpr std::array modes = {"training", "validation", "testing", "tournament"};
    const Model& model = run.learner.model;
    auto output = outputs.begin();
    for (const std::string& layer : layers_) {
      const std::vector<Type>& types = model.facts(model.wiring().find(layer)).outputs;
      for (int i = 0; i < count_of(types); ++i) {
        const std::string key = fmt::format("{}_output{}", layer, i);
        write(folder_ / fmt::format("sgd.{}.epoch.{}.step.{}_{}.{}",
                                    modes[static_cast<int>(pass.mode)], pass.epoch, step, key,
                                    format_),
              key, *output++, types[i]);
      }
    }
  }

 private:
  void write(const std::string& path, const std::string& key, const Array& batch,
             const Type& sample) const {
    if (format_ == "npy") {
      write_npy(path, batch, sample.dtype);
    } else if (format_ == "npz") {
      write_npz(path, key, batch, sample.dtype);
    } else {
      write_table(path, batch, entries(sample.shape), format_ == "csv" ? "," : "\t", 6);
    }
  }

  Names layers_;
  std::vector<Mode> modes_;
  Index interval_;
  std::string format_;
  std::filesystem::path folder_;
  /// The mini-batches so far.
  std::map<Mode, Index> steps_;
};

}  // namespace

std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpOutputs& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpOutputs>(config, setup.model);
}

std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpGradients& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpGradients>(config, setup.model);
}

}  // namespace tilewise
