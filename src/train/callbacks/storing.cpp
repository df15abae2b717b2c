#include "base/text.hpp"
#include "io/dumps.hpp"
#include "train/callback.hpp"
#include "train/snapshot.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

Shape matrix_shape(const Weights& weights) {
  return {weights.height(), weights.width * weights.parts()};
}

std::string matrix_file(const Weights& weights) {
  return fmt::format("model_weights_{}_{}.bin", weights.name(),
                     format_shape(matrix_shape(weights)));
}

/// Writes a checkpoint, for `predict`, and LBANN's matrices beside it.
class SaveModel : public Callback {
 public:
  SaveModel(const std::string& root, const Model& model)
      : folder_(trainer_folder(root, model) / for_a_path(model.name())) {
    for (const auto& [name, weights] : model.weights().all()) for_a_path(name);
  }

  void on_train_begin(Run& run) override { prepare_path(run, folder_ / "model"); }

  void on_train_end(Run& run) override { write(run); }

 protected:
  void write(Run& run) const {
    Learner& learner = run.learner;
    save_checkpoint(learner.runtime.communicator, folder_, snapshot_of(learner, run.history), 1);
    for (const auto& [name, weights] : learner.model.weights().all()) {
      const Array matrix = weights.as_matrix(learner.runtime.read(name));
      if (run.is_writer())
        write_matrix(folder_ / matrix_file(weights), matrix, matrix.shape[1], weights.type.dtype);
    }
  }

 private:
  fs::path folder_;
};

/// The same after the test, for the trainers that do best in it.
class SaveBestModels final : public SaveModel {
 public:
  SaveBestModels(const proto::Callback::CallbackSaveTopKModels& config, const Model& model)
      : SaveModel(config.dir(), model),
        count_(config.k()),
        metric_(model.metric_index(config.metric())),
        sign_(config.ascending_ordering() ? -1 : 1) {
    if (count_ < 1) reject("k is {}. Use 1 or more trainers.", count_);
  }

  void on_train_end(Run& /*run*/) override {}
  void on_pass_end(Run& run, const Pass& pass) override {
    if (pass.mode != Mode::test) return;
    // Where there is no telling who is best, nothing is lost.
    if (!run.population.meet(Population::Reason::figures)) return write(run);
    const double own =
        std::isfinite(pass.metric(metric_)) ? sign_ * pass.metric(metric_) : -HUGE_VAL;
    const std::vector<double> merits = run.population.gather(own);
    const auto beats_it = [&](int other) {
      return merits[other] > own || (merits[other] == own && other < run.population.index());
    };
    if (std::ranges::count_if(axis_range(0, count_of(merits)), beats_it) < count_) write(run);
  }

 private:
  Index count_;
  int metric_;
  double sign_;
};

/// A matrix that a file has row by row, in the order of its variable.
Volume in_stored_order(const Volume& matrix, const Weights& weights) {
  if (!weights.is_by_columns) return matrix;
  const Array rows(matrix.shape, matrix.values<double>(whole_box(matrix.shape)));
  std::vector<double> values(weights.size());
  for (Index i = 0; i < weights.size(); ++i) {
    const auto [row, column, part] = weights.cell_of(i);
    values[i] = rows.values[(row * weights.width + column) * weights.parts() + part];
  }
  return volume_of(matrix.name, weights.type.shape, std::move(values));
}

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
      learner.load(name, checkpoint ? source : in_stored_order(source, weights));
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

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSaveTopKModels& config,
                                        const CallbackSetup& setup) {
  if (setup.data.batches(Mode::test) == 0)
    reject("it compares the trainers on the test data, but there is none. Add a reader for it.");
  return std::make_unique<SaveBestModels>(config, setup.model);
}

std::unique_ptr<Callback> make_weights_loader(const std::string& folder) {
  return std::make_unique<LoadModel>(Names{folder});
}

}  // namespace tilewise
