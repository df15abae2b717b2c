#include <regex>
#include "base/text.hpp"
#include "io/dumps.hpp"
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/initializers.hpp"
#include "lbann/model/optimizers.hpp"
#include "train/checkpointing/snapshot.hpp"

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

  void on_train_begin(Run& run) override {
    run.population.own().on_first_rank([&] {
      make_folder(folder_);
      require_replaceable_checkpoint(folder_, true);
      for (const auto& [name, weights] : model_of(run.runner).weights().all())
        run.outputs.reserve(folder_ / matrix_file(weights), "save_model");
    });
  }

  void on_train_end(Run& run) override { write(run); }

 protected:
  void write(Run& run) const {
    StepRunner& runner = run.runner;
    replace_checkpoint(runner.runtime.communicator, folder_, snapshot_of(runner, run.history));
    for (const auto& [name, weights] : model_of(runner).weights().all()) {
      const Array matrix = weights.as_matrix(runner.runtime.read(name));
      if (run.is_writer())
        run.outputs.write(folder_ / matrix_file(weights),
                          as_binary_matrix(matrix, matrix.shape[1], weights.type.dtype));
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
    // If the trainers cannot be compared, each saves.
    if (!run.population.synchronize(TrainerGroup::Reason::figures)) return write(run);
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

/// The weights of a checkpoint's model, without those that only its loss from Python had.
Names model_weights_in(const Checkpoint& checkpoint) {
  Experiment stored;
  load_experiment(checkpoint, stored);
  std::set<std::string> listed;
  for (const proto::Layer& layer : stored.root.model().layer()) {
    for (const std::string& list : layer.weights())
      std::ranges::copy(words(list), std::inserter(listed, listed.end()));
  }
  Names names = checkpoint.names();
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with("loss/") || !(listed.contains(name) || checkpoint.has(rate_of(name)));
  });
  return names;
}

/// The path of each of LBANN's matrices in a folder, by the name of its weights.
std::multimap<std::string, fs::path> matrices_in(const fs::path& folder) {
  static const std::regex pattern(R"(model_weights_(.*)_\d+x\d+\.bin)");
  std::multimap<std::string, fs::path> found;
  std::error_code missing;
  for (const fs::directory_entry& member : fs::directory_iterator(folder, missing)) {
    const std::string file = member.path().filename();
    if (std::smatch parts; std::regex_match(file, parts, pattern))
      found.emplace(parts[1], member.path());
  }
  return found;
}

/// Takes weights by name, from a checkpoint or from LBANN's matrices.
class LoadModel final : public Callback {
 public:
  /// Unless it `is_partial`, all stored weights must find a layer.
  LoadModel(Names folders, bool is_partial)
      : folders_(std::move(folders)), is_partial_(is_partial) {}

  void on_fresh_start(Run& run) override {
    const Model& model = model_of(run.runner);
    std::set<std::string> loaded;
    for (const std::string& root : folders_) {
      const fs::path below = trainer_folder(root, model) / model.name();
      std::string folder;
      run.population.own().on_first_rank(
          [&] { folder = fs::exists(below) ? below.string() : root; });
      in_context(fmt::format("cannot load weights from '{}'", root),
                 [&] { loaded.merge(load(run, run.population.own().broadcast(folder))); });
    }
    for (const auto& [name, weights] : model.weights().all()) {
      if (loaded.contains(name)) continue;
      const std::string cause =
          fmt::format("the weights '{}' are not in '{}'", name, fmt::join(folders_, "' or '"));
      if (!is_partial_ && !model.algorithm().limits.allow_a_step() && needs_training(weights))
        reject("{}, and this run does not train them. {}", cause, remedy);
      run.notices.add("{}, so they start from their initializer", cause);
    }
  }

 private:
  static constexpr std::string_view remedy =
      "Give layers and weights the names that they were trained with, or pass "
      "--load-partial-weights.";

  std::set<std::string> load(Run& run, const fs::path& folder) const {
    StepRunner& runner = run.runner;
    const auto checkpoint = Checkpoint::find(runner.runtime.communicator, folder,
                                             Checkpoint::Damaged::leave, run.notices);
    if (checkpoint) require_same_orientation(*checkpoint, runner.data);
    const auto matrices = matrices_in(folder);
    std::set<std::string> loaded;
    for (const auto& [name, weights] : model_of(runner).weights().all()) {
      if (checkpoint ? !checkpoint->has(name) : !matrices.contains(name)) continue;
      const fs::path file = folder / matrix_file(weights);
      const Volume source =
          checkpoint ? checkpoint->open(name)
                     : open_matrix(fs::exists(file) ? file : matrices.find(name)->second);
      if (const Shape needed = checkpoint ? weights.type.shape : matrix_shape(weights);
          source.shape != needed)
        reject(
            "its '{}' have the shape {}, but layer '{}' needs {}. To start them afresh, rename "
            "them and pass --load-partial-weights.",
            name, format_shape(source.shape), weights.layers[0], format_shape(needed));
      load_variable(runner.runtime.variables, name,
                    checkpoint ? source : in_stored_order(source, weights));
      loaded.insert(name);
    }
    if (loaded.empty())
      reject(
          "it has none of the model's, in a checkpoint or in files of save_model. LBANN's own "
          "checkpoints cannot be read.");
    const auto names = std::views::keys(matrices);
    Names unused = checkpoint ? model_weights_in(*checkpoint) : Names(names.begin(), names.end());
    std::erase_if(unused, [&](const std::string& name) { return loaded.contains(name); });
    if (!unused.empty() && !is_partial_)
      reject("no layer takes {} of its weights, such as '{}'. {}", unused.size(), unused[0],
             remedy);
    return loaded;
  }

  Names folders_;
  bool is_partial_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSaveModel& config,
                                        const CallbackSetup& setup) {
  note_idle_fields(config, {"extension"}, setup.notices);
  if (!config.disable_save_after_training())
    return std::make_unique<SaveModel>(config.dir(), setup.model);
  setup.notices.add("save_model saves nothing, since it has disable_save_after_training");
  return std::make_unique<Callback>();
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackLoadModel& config,
                                        const CallbackSetup& setup) {
  note_idle_fields(config, {"extension"}, setup.notices);
  const Names folders = fs::exists(config.dirs()) ? Names{config.dirs()} : words(config.dirs());
  if (folders.empty()) reject("it has no dirs. Name the folders, between spaces.");
  return std::make_unique<LoadModel>(folders,
                                     config.partial() || setup.settings.loads_partial_weights);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSaveTopKModels& config,
                                        const CallbackSetup& setup) {
  if (setup.data.batches(Mode::test) == 0)
    reject("it compares the trainers on the test data, but there is none. Add a reader for it.");
  return std::make_unique<SaveBestModels>(config, setup.model);
}

std::unique_ptr<Callback> make_weights_loader(const std::string& folder,
                                              const CallbackSetup& setup) {
  return std::make_unique<LoadModel>(Names{folder}, setup.settings.loads_partial_weights);
}

}  // namespace tilewise
