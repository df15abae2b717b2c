#include "io/dumps.hpp"
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/model/description.hpp"

namespace tilewise {
namespace {

constexpr std::array lbann_modes = {"training", "validation", "testing", "tournament"};

int digits_of(DType dtype) { return dtype == DType::f32 ? 9 : 17; }

/// Writes each trained weights object's gradient as a matrix in text.
class DumpGradients final : public Callback {
 public:
  DumpGradients(const proto::Callback::CallbackDumpGradients& config, const Model& model)
      : basename_(config.basename()), interval_(checked_interval(config.interval(), "interval")) {
    for (const Weights* weights : model.weights().trained()) for_a_path(weights->name());
    bool is_earlier = true;
    for_each_callback(model.experiment(), [&](const proto::Callback& spec) {
      is_earlier = is_earlier && &spec.dump_gradients() != &config;
      if (is_earlier && spec.has_dump_gradients()) ++earlier_dumps_;
    });
  }

  void on_train_begin(Run& run) override { prepare_path(run, basename_ + "model0"); }

  void on_step_end(Run& run, const Pass& pass, const std::vector<Array>& outputs) override {
    const StepRunner& runner = run.runner;
    if (runner.state.step % interval_ != 0 || !run.is_writer()) return;
    int output = 1 + count_of(runner.model.metrics()) +
                 earlier_dumps_ * count_of(model_of(runner).weights().trained());
    for (const Weights* weights : model_of(runner).weights().trained()) {
      const std::string path =
          fmt::format("{}model{}-epoch{}-step{}-{}-Gradient.txt", basename_, run.population.index(),
                      pass.epoch, runner.state.step, weights->name());
      run.outputs.write(
          path, as_table(weights->as_matrix(outputs[output++]), weights->width * weights->parts(),
                         " ", digits_of(weights->type.dtype)));
    }
  }

 private:
  std::string basename_;
  Index interval_;
  int earlier_dumps_ = 0;
};

/// Writes the outputs of some layers. It runs their forward pass once more, so that steps without a
/// dump lose no fusion and gather nothing.
class DumpOutputs final : public Callback {
 public:
  DumpOutputs(const proto::Callback::CallbackDumpOutputs& config, const Model& model)
      : layers_(known_layers(config.layers(), model)),
        modes_(parse_modes(config.execution_modes())),
        interval_(checked_interval(config.batch_interval(), "batch_interval")),
        format_(or_default(config.format(), "csv")),
        folder_(trainer_folder(config.directory(), model) / for_a_path(model.name())) {
    parse_choice<bool>(format_, "format",
                       {{"csv", true}, {"tsv", true}, {"npy", true}, {"npz", true}});
    if (layers_.empty()) {
      for (const WiredLayer& layer : model.wiring().layers)
        layers_.push_back(for_a_path(layer.name));
    }
  }

  void on_train_begin(Run& run) override { prepare_path(run, folder_ / "sgd"); }

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    const Index step = step_of(run.runner, batch);
    if (std::ranges::count(modes_, batch.mode) == 0 || step % interval_ != 0) return;
    const std::vector<Array> outputs =
        run.runner.probe(layers_, LayerProbe::outputs, batch, batch.mode == Mode::train);
    if (!run.is_writer()) return;
    const Model& model = model_of(run.runner);
    auto output = outputs.begin();
    for (const std::string& layer : layers_) {
      const std::vector<Type>& types = model.facts(layer).outputs;
      for (int i = 0; i < count_of(types); ++i) {
        const std::string key = fmt::format("{}_output{}", layer, i);
        run.outputs.write(folder_ / fmt::format("sgd.{}.epoch.{}.step.{}_{}.{}",
                                                lbann_modes[static_cast<int>(batch.mode)],
                                                batch.pass, step, key, format_),
                          contents_of(key, *output++, types[i]));
      }
    }
  }

 private:
  std::string contents_of(const std::string& key, const Array& batch, const Type& sample) const {
    if (format_ == "npy") return as_npy(batch, sample.dtype);
    if (format_ == "npz") return as_npz(key, batch, sample.dtype);
    return as_table(batch, entries(sample.shape), format_ == "csv" ? "," : "\t", 6);
  }

  Names layers_;
  std::vector<Mode> modes_;
  Index interval_;
  std::string format_;
  std::filesystem::path folder_;
};

/// Writes the gradient that each layer sends to each parent. It runs the step's passes once more.
class DumpErrorSignals final : public Callback {
 public:
  DumpErrorSignals(const proto::Callback::CallbackDumpErrorSignals& config, const Model& model)
      : basename_(config.basename()) {
    for (const WiredLayer& layer : model.wiring().layers) layers_.push_back(for_a_path(layer.name));
  }

  void on_train_begin(Run& run) override { prepare_path(run, basename_ + "model0"); }

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    if (batch.mode != Mode::train) return;
    const std::vector<Array> signals =
        run.runner.probe(layers_, LayerProbe::error_signals, batch, true);
    if (!run.is_writer()) return;
    const Index samples = batch.places.size();
    for (auto signal = signals.begin();
         const WiredLayer& layer : model_of(run.runner).wiring().layers) {
      for (int i = 0; i < count_of(layer.parents); ++i, ++signal) {
        const Volume columns =
            reversed(volume_of("", {samples, entries(signal->shape) / samples}, signal->values));
        run.outputs.write(
            fmt::format("{}model{}-epoch{}-step{}-{}-ErrorSignals{}.txt", basename_,
                        run.population.index(), batch.pass, run.runner.state.step, layer.name,
                        layer.parents.size() > 1 ? std::to_string(i) : ""),
            as_table({columns.shape, columns.values<double>(whole_box(columns.shape))}, samples,
                     " ", digits_of(parse_dtype(layer.spec->datatype()))));
      }
    }
  }

 private:
  std::string basename_;
  Names layers_;
};

class DumpWeights final : public Callback {
 public:
  DumpWeights(const proto::Callback::CallbackDumpWeights& config, const Model& model)
      : folder_(trainer_folder(config.directory(), model)),
        interval_(checked_interval(config.epoch_interval(), "epoch_interval")) {
    if (config.format() == "distributed_binary")
      refuse("the format 'distributed_binary'",
             "Use \"binary\", or a checkpoint, which ranks write in parallel.");
    is_binary_ = parse_choice<bool>(or_default(config.format(), "text"), "format",
                                    {{"text", false}, {"binary", true}});
    for_a_path(model.name());
    for (const auto& [name, weights] : model.weights().all()) for_a_path(name);
  }

  void on_train_begin(Run& run) override { dump(run, "training_begin"); }
  void on_pass_end(Run& run, const Pass& pass) override {
    if (pass.mode == Mode::train && (pass.epoch + 1) % interval_ == 0) dump(run, "epoch_end");
  }

 private:
  void dump(Run& run, std::string_view moment) const {
    StepRunner& runner = run.runner;
    const Index epoch = runner.state.epochs;
    const std::filesystem::path folder =
        folder_ / fmt::format("sgd.shared.{}.epoch.{}.step.{}", moment, epoch, runner.state.step) /
        model_of(runner).name();
    prepare_path(run, folder / "weights");
    for (const auto& [name, weights] : model_of(runner).weights().all()) {
      const Array matrix = weights.as_matrix(runner.runtime.read(name));
      if (!run.is_writer()) continue;
      if (is_binary_) {
        run.outputs.write(folder / (name + ".bin"),
                          as_binary_matrix(matrix, matrix.shape[1], weights.type.dtype));
      } else {
        run.outputs.write(folder / (name + ".txt"),
                          as_table(matrix, matrix.shape[1], " ", digits_of(weights.type.dtype)));
      }
    }
  }

  std::filesystem::path folder_;
  Index interval_;
  bool is_binary_;
};

/// One file has the whole mini-batch, since ranks may share a sample.
class DumpIndices final : public Callback {
 public:
  DumpIndices(const proto::Callback::CallbackDumpMBIndices& config, const Model& model)
      : folder_(trainer_folder(config.basename(), model)),
        interval_(checked_interval(config.interval(), "interval")) {}

  void on_train_begin(Run& run) override { prepare_path(run, folder_ / "indices"); }

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    const Index step = step_of(run.runner, batch);
    if (step % interval_ != 0 || !run.is_writer()) return;
    std::string lines;
    for (const Draw draw : run.runner.data.draws(batch)) lines += fmt::format("{}\n", draw.sample);
    run.outputs.write(
        folder_ / fmt::format("{}_e{}_s{}_r0-MB_Sample_Indices.txt",
                              lbann_modes[static_cast<int>(batch.mode)], batch.pass, step),
        lines);
  }

 private:
  std::filesystem::path folder_;
  Index interval_;
};

class DumpModelGraph final : public Callback {
 public:
  DumpModelGraph(const proto::Callback::CallbackDumpModelGraph& config, const Model& model)
      : path_(personal_path(or_default(config.basename(), "model.dot"), model)),
        prints_(config.print()) {}

  void on_train_begin(Run& run) override {
    reserve_path(run, path_, "dump_model_graph", "digraph model {\n  node [shape=box];");
    if (run.is_writer()) run.outputs.write(path_, as_dot(model_of(run.runner)));
    if (prints_) run.console.line(describe(model_of(run.runner)));
  }

 private:
  std::string path_;
  bool prints_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpOutputs& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpOutputs>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpGradients& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpGradients>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpErrorSignals& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpErrorSignals>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpWeights& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpWeights>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpMBIndices& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpIndices>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackDumpModelGraph& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<DumpModelGraph>(config, setup.model);
}

}  // namespace tilewise
