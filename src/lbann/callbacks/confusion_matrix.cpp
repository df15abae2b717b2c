#include <nlohmann/json.hpp>
#include "io/dumps.hpp"
#include "lbann/callbacks/callbacks.hpp"

namespace tilewise {

namespace {

constexpr Index max_classes = 4096;

/// Rows are predictions and columns are labels. Each voxel of a volume counts once.
class ConfusionMatrix final : public Callback {
 public:
  ConfusionMatrix(const proto::Callback::CallbackConfusionMatrix& config, const Model& model)
      : layers_{config.prediction(), config.label()},
        prefix_(personal_path(config.prefix(), model)),
        key_("confusion_matrix " + one_line(config)) {
    const auto shape_of = [&](int i) { return model.facts(layers_[i]).outputs[0].shape; };
    classes_ = shape_of(0)[0];
    if (drop_front(shape_of(1)) != drop_front(shape_of(0)) ||
        (shape_of(1)[0] != classes_ && shape_of(1)[0] != 1) || classes_ < 2 ||
        classes_ > max_classes) {
      reject(
          "the prediction is {} and the label is {}. Give the first a channel for each of 2 to {} "
          "classes, and the second the same or class numbers.",
          format_shape(shape_of(0)), format_shape(shape_of(1)), max_classes);
    }
    label_output_ = count_of(model.facts(layers_[0]).outputs);
  }

  void on_train_begin(Run& run) override {
    if (run.runner.data.batches(Mode::test) > 0)
      return reserve_path(run, prefix_ + "test.csv", "confusion_matrix");
    prepare_path(run, prefix_ + "train");
  }

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    const std::vector<Array> outputs =
        run.runner.probe(layers_, LayerProbe::outputs, batch, batch.mode == Mode::train);
    const std::vector<Index> predictions = classes_in(outputs[0]);
    const std::vector<Index> labels = classes_in(outputs[label_output_]);
    std::map<Index, double>& counts = counts_[batch.mode];
    for (std::size_t i = 0; i < labels.size(); ++i) ++counts[predictions[i] * classes_ + labels[i]];
  }

  void on_pass_end(Run& run, const Pass& pass) override {
    const std::map<Index, double> counts = std::exchange(counts_[pass.mode], {});
    if (!run.is_writer()) return;
    double total = 0;
    for (const auto& [place, count] : counts) total += count;
    Array shares({classes_, classes_});
    for (const auto& [place, count] : counts) shares.values[place] = count / total;
    const std::string moment = pass.mode == Mode::test
                                   ? "test"
                                   : fmt::format("{}-epoch{}", name_of(pass.mode), pass.epoch + 1);
    run.outputs.write(prefix_ + moment + ".csv", as_table(shares, classes_, ",", 9));
  }

  void save(nlohmann::json& states) const override {
    if (counts_.contains(Mode::train)) states[key_] = counts_.at(Mode::train);
  }
  void restore(const nlohmann::json& states) override {
    if (states.contains(key_)) counts_[Mode::train] = states[key_];
  }

 private:
  /// The greatest channel at each place, or the number in the only one.
  std::vector<Index> classes_in(const Array& batch) const {
    const Index channels = batch.shape[1];
    const Index places = entries(drop_front(batch.shape, 2));
    const std::string name = fmt::format("a mini-batch of layer '{}'", layers_[1]);
    std::vector<Index> found(batch.shape[0] * places, 0);
    for (Index i = 0; i < std::ssize(found); ++i) {
      const double* first = &batch.values[i / places * channels * places + i % places];
      if (channels == 1) found[i] = checked_label(*first, classes_, i / places, name);
      for (Index channel = 1; channel < channels; ++channel) {
        if (first[channel * places] > first[found[i] * places]) found[i] = channel;
      }
    }
    return found;
  }

  Names layers_;
  std::string prefix_;
  std::string key_;
  Index classes_;
  int label_output_;
  /// By place in the matrix.
  std::map<Mode, std::map<Index, double>> counts_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackConfusionMatrix& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<ConfusionMatrix>(config, setup.model);
}

}  // namespace tilewise
