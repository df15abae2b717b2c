#pragma once

#include "data/batch_feeder.hpp"
#include "engine/engine.hpp"
#include "train/trainable.hpp"
#include "train/training_state.hpp"

namespace tilewise {

inline Purpose purpose_of(Mode mode) {
  return mode == Mode::train ? Purpose::train : Purpose::evaluate;
}

/// Takes a tile of a prediction, and its box.
using TileSink = std::function<void(const Volume&, const Box&)>;

/// Runs mini-batches of a model on one rank, with gradient accumulation where the strategy asks for
/// it.
class StepRunner {
 public:
  /// Compiles what the engine's cache lacks for `workload`, and allocates memory, without
  /// communicating. The weights start at zero, unless the runtime has been offered some.
  /// `io_threads` prefetch slow samples.
  StepRunner(Trainable& trainable, Data& samples, Engine& engine, ExecutionStrategy strategy,
             std::vector<GraphRequest> workload, int io_threads, std::optional<Mixup> mixup = {});
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;
  /// Releases the runtime's variables and arenas. The engine keeps the compiled functions.
  ~StepRunner() { runtime.release(); }

  /// Initializes the weights that the runtime was not offered.
  void initialize_weights();
  /// Starts over, with new variables, after the model has changed.
  void rebuild();

  /// Returns the graph's outputs for the whole mini-batch. Meanwhile `next` is read, and sent to a
  /// GPU. A micro-batch whose objective is not finite ends the step before the update.
  std::vector<Array> run(Purpose purpose, const MiniBatch& batch,
                         const std::optional<MiniBatch>& next = {});

  /// The results of probing some layers, for each sample. It changes nothing.
  std::vector<Array> probe(const Names& layers, LayerProbe kind, const MiniBatch& batch,
                           bool is_training);

  /// For a model with a target: passes this rank's tiles of it to `take`, with their boxes among
  /// the samples of the whole pass.
  void predict(const MiniBatch& batch, const std::optional<MiniBatch>& next, const TileSink& take);

  /// Drops all references to samples, so that `data` may be replaced.
  void release_samples();
  const ExecutionStrategy& strategy() const { return strategy_; }
  /// The memory for prefetched samples.
  Index prefetch_bytes() const;
  /// The time spent on getting samples since the last call.
  double take_data_seconds() { return std::exchange(feeder_.seconds, 0); }

  Trainable& model;
  Data& data;
  Runtime& runtime;
  TrainingState state;
  /// Numbers that are not finite stop neither training nor saving.
  bool tolerates_divergence = false;

 private:
  /// A function of the engine's, and the boxes of the samples that it reads.
  struct Compiled {
    std::shared_ptr<Function> function;
    std::shared_ptr<const std::vector<Need>> needs;
  };

  /// The runs of some mini-batches, in order.
  struct Schedule {
    std::vector<Function*> functions;
    std::vector<MicroBatch> batches;
  };

  void set_up();
  const Compiled& compiled(const GraphRequest& request);
  void append_runs(Schedule& schedule, GraphRequest request, const MiniBatch& batch, Index at_step);
  /// Runs each micro-batch of `batch` and calls `after`, until that returns false.
  void run_each(Purpose purpose, const MiniBatch& batch, const std::optional<MiniBatch>& next,
                const std::function<bool(const Function&, const Frame&, const MicroBatch&)>& after,
                const TileSink& take = {});
  Frame run_one(Function& function, const MicroBatch& batch, const TileSink& take = {});
  Feeder feeder_for(const MicroBatch& batch);

  Engine& engine_;
  ExecutionStrategy strategy_;
  std::vector<GraphRequest> workload_;
  /// The start of the cache keys of this model and strategy.
  std::string key_;
  std::map<GraphRequest, Compiled> in_use_;
  /// The functions of earlier revisions, which a trace or a profile refers to.
  std::vector<std::shared_ptr<Function>> retired_;
  BatchFeeder feeder_;
  /// The micro-batch whose inputs have been sent to the GPU.
  MicroBatch prefetched_;
  Index ticket_ = 0;
};

}  // namespace tilewise
