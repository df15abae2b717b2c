#include "base/text.hpp"
#include "io/dumps.hpp"
#include "train/callback.hpp"
#include "train/snapshot.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

Shape matrix_shape(const Weights& weights) {
  return {weights.size() / weights.width, weights.width};
}

std::string matrix_file(const Weights& weights) {
  return fmt::format("model_weights_{}_{}.bin", weights.name(),
                     format_shape(matrix_shape(weights)));
}

/// Writes a checkpoint, for `predict`, and LBANN's matrices beside it.
class SaveModel final : public Callback {
 public:
  SaveModel(const std::string& root, const Model& model)
      : folder_(trainer_folder(root, model) / for_a_path(model.name())) {
    for (const auto& [name, weights] : model.weights().all()) for_a_path(name);
  }

  void on_train_begin(Run& run) override { prepare_path(run, folder_ / "model"); }

  void on_train_end(Run& run) override {
    Learner& learner = run.learner;
    save_checkpoint(learner.runtime.communicator, folder_, snapshot_of(learner, run.history), 1);
    for (const auto& [name, weights] : learner.model.weights().all()) {
      const Array values = learner.runtime.read(name);
      if (run.is_writer())
        write_matrix(folder_ / matrix_file(weights), values, weights.width, weights.type.dtype);
    }
  }

 private:
  fs::path folder_;
};

/// Takes the weights that it finds by name, from a checkpoint or from LBANN's matrices.
class LoadModel final : public Callback {
 public:
  explicit LoadModel(Names folders) : folders_(std::move(folders)) {}

  void on_fresh_start(Run& run) override {
    std::set<std::string> loaded;
    for (const std::string& root : folders_) {
      const fs::path below = trainer_folder(root, run.learner.model) / run.learner.model.name();
      in_context(fmt::format("cannot load weights from '{}'", root),
                 [&] { loaded.merge(load(run, fs::exists(below) ? below : fs::path(root))); });
    }
    for (const auto& [name, weights] : run.learner.model.weights().all()) {
      if (!loaded.contains(name))
        run.notices.add("the weights '{}' are not in '{}', so they start from their initializer",
                        name, fmt::join(folders_, "' or '"));
    }
  }

 private:
  static std::set<std::string> load(Run& run, const fs::path& folder) {
    Learner& learner = run.learner;
    const auto checkpoint = Checkpoint::find(learner.runtime.communicator, folder,
                                             Checkpoint::Damaged::leave, run.notices);
    std::set<std::string> loaded;
    for (const auto& [name, weights] : learner.model.weights().all()) {
      if (checkpoint ? !checkpoint->has(name) : !fs::exists(folder / matrix_file(weights)))
        continue;
      const Volume source =
          checkpoint ? checkpoint->open(name) : open_matrix(folder / matrix_file(weights));
      if (const Shape needed = checkpoint ? weights.type.shape : matrix_shape(weights);
          source.shape != needed)
        reject("its '{}' have the shape {}, but layer '{}' needs {}. Rename them to start afresh.",
               name, format_shape(source.shape), weights.layers[0], format_shape(needed));
      learner.load(name, source);
      loaded.insert(name);
    }
    if (loaded.empty())
      reject(
          "it has none of the model's, in a checkpoint or in files of save_model. LBANN's own "
          "checkpoints cannot be read.");
    return loaded;
  }

  Names folders_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSaveModel& config,
                                        const CallbackSetup& setup) {
  note_idle_fields(config, {"extension"}, setup.notices);
  if (!config.dir().empty() && !config.disable_save_after_training())
    return std::make_unique<SaveModel>(config.dir(), setup.model);
  setup.notices.add("save_model saves nothing, since it has no dir or is disabled");
  return std::make_unique<Callback>();
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackLoadModel& config,
                                        const CallbackSetup& setup) {
  note_idle_fields(config, {"extension"}, setup.notices);
  const Names folders = fs::exists(config.dirs()) ? Names{config.dirs()} : words(config.dirs());
  if (folders.empty()) reject("it has no dirs. Name the folders, between spaces.");
  return std::make_unique<LoadModel>(folders);
}

std::unique_ptr<Callback> make_weights_loader(const std::string& folder) {
  return std::make_unique<LoadModel>(Names{folder});
}

}  // namespace tilewise
