#pragma once

#include <list>
#include "io/data.hpp"
#include "io/scatter.hpp"
#include "planner/arrangement.hpp"
#include "runtime/runtime.hpp"
#include "train/mixup.hpp"
#include "train/standing.hpp"

namespace tilewise {

inline Purpose purpose_of(Mode mode) {
  return mode == Mode::train ? Purpose::train : Purpose::evaluate;
}

/// The weights that a variable belongs to.
inline std::string owner_of(const std::string& variable) {
  return variable.substr(0, variable.find(' '));
}

inline bool is_hyperparameter(const std::string& variable, const Shape& shape) {
  return shape.empty() && !variable.ends_with(" steps");
}

/// A model with its weights and data on one rank, ready to run any mini-batch.
class Learner {
 public:
  /// It takes memory for the weights. `io_threads` read slow samples ahead of time.
  Learner(Model& definition, Data& samples, Runtime& engine, Arrangement arrangement,
          int io_threads);

  /// Gives every weights object its first values.
  void initialize_weights();

  /// Compiles and takes memory now for what would otherwise wait for its first use. There is a plan
  /// for each purpose, mode and number of samples.
  void prepare(const std::vector<GraphRequest>& workload);

  /// Returns the graph's outputs for the whole mini-batch. The samples of `next` are read, and sent
  /// to a GPU, meanwhile. A micro-batch whose objective is not finite ends it before the update.
  std::vector<Array> run(Purpose purpose, const MiniBatch& batch,
                         const std::optional<MiniBatch>& next = {});

  /// What a look at some layers shows for each sample. It changes nothing.
  std::vector<Array> show(const Names& layers, Look look, const MiniBatch& batch, bool is_training);

  /// For a model with a target: hands over this rank's tiles of it, with their boxes among the
  /// samples of the whole pass.
  void predict(const MiniBatch& batch, const std::optional<MiniBatch>& next,
               const std::function<void(const Volume&, const Box&)>& take);

  /// Lets go of the samples, which the next run may have replaced.
  void forget_samples();

  /// The memory for samples that are read ahead of time.
  Index prefetch_bytes() const;

  /// Replaces a variable with a volume of as many entries.
  void load(const std::string& variable, const Volume& source);

  /// Every variable that a checkpoint would have, whole. All ranks call this together.
  std::map<std::string, Array> read_variables();
  void write_variable(const std::string& name, const Array& values);
  /// Goes on with a changed experiment. Weights that keep their name and shape keep their values
  /// and their optimizer's state. All ranks call this together.
  void revise(proto::LbannPB root);

  /// The counts that schedules go by, which start again in each round.
  Index local_step() const { return step - standing.round_step; }
  Index local_epochs() const { return standing.epochs - standing.round_epoch; }
  /// Those that limits go by, which also start again in each call of a session.
  Index steps_done() const { return step - standing.first_step; }
  Index epochs_done() const { return standing.epochs - standing.first_epoch; }
  bool has_reached_limit() const;

  Model& model;
  Data& data;
  Runtime& runtime;
  /// The training steps so far.
  Index step = 0;
  /// Runs add the time that they spend on getting samples.
  double data_seconds = 0;
  Standing standing;
  /// Numbers that are not finite stop neither training nor saving.
  bool tolerates_divergence = false;

 private:
  /// Everything that the inputs of one run depend on.
  struct Turn {
    Plan* plan = nullptr;
    /// This run's samples, and where they begin in their mini-batch.
    MiniBatch samples;
    Index first_sample = 0;
    Index step = 0;
    Index whole_batch = 0;

    bool operator==(const Turn&) const = default;
  };

  Plan& plan(const GraphRequest& request);
  std::vector<Turn> turns_of(GraphRequest request, const MiniBatch& batch, Index at_step);
  void declare_variables();
  void blend(const Turn& turn, const Need& need, std::byte* target);
  /// Runs each turn, and calls `after` with it, until that returns false.
  void run_turns(Purpose purpose, const MiniBatch& batch, const std::optional<MiniBatch>& next,
                 const std::function<bool(const Turn&)>& after);
  std::vector<Draw> mixup_partners(const Turn& turn) const;
  /// What this rank needs of the turn's samples.
  std::vector<Need> needs_of(const Turn& turn) const;
  /// All ranks call these three together.
  const Scatter& scatter_for(const Turn& turn);
  void prefetch(std::span<const Turn> turns);
  /// Samples from code may differ at each opening, so all their fields are read at once.
  void load_unstable_samples(const Turn& turn);
  void feed(const Turn& turn, const std::string& name, const Shape& shape, const Layout& box,
            std::byte* target);
  void run_turn(const Turn& turn);
  void read_ahead(const Turn& turn);

  Arrangement arrangement_;
  std::map<GraphRequest, Plan> plans_;
  /// Those of earlier revisions, which a trace or a profile refers to.
  std::list<std::map<GraphRequest, Plan>> retired_;
  Turn ahead_;
  Index ticket_ = 0;
  Loader loader_;
  std::map<const Plan*, Scatter> scatters_;
  /// What `load_unstable_samples` has loaded.
  struct {
    Turn turn;
    std::shared_ptr<const Delivery> samples;
    std::shared_ptr<const Delivery> partners;
  } loaded_;
  std::vector<GraphRequest> workload_;
  std::optional<Mixup> mixup_;
};

}  // namespace tilewise
