#include <cmath>
#include <limits>
#include <set>

#include "base/text.hpp"
#include "lbann/callbacks/callbacks.hpp"

namespace tilewise {
namespace {

/// A check that runs in some modes, and either stops the run or warns when it fails.
class Check : public Callback {
 protected:
  template <class Config>
  explicit Check(const Config& config)
      : modes_(parse_modes(config.execution_modes())), is_fatal_(config.error_on_failure()) {}

  bool applies_to(Mode mode) const { return std::ranges::count(modes_, mode) > 0; }

  void fail(Run& run, const std::string& what) const {
    if (is_fatal_) throw std::runtime_error(what);
    run.console.line("warning: " + what);
  }

 private:
  std::vector<Mode> modes_;
  bool is_fatal_;
};

class CheckMetric final : public Check {
 public:
  CheckMetric(const proto::Callback::CallbackCheckMetric& config, const Model& model)
      : Check(config), lower_(config.lower_bound()), upper_(config.upper_bound()) {
    index_ = model.metric_index(config.metric());
    if (!(lower_ <= upper_)) {
      reject("lower_bound {} is above upper_bound {}. Set both, in order.", lower_, upper_);
    }
  }

  void on_pass_end(Run& run, const Pass& pass) override {
    const double value = pass.metric(index_);
    if (applies_to(pass.mode) && !(lower_ <= value && value <= upper_)) {
      fail(run, fmt::format("check_metric: the {} metric '{}' is {}, outside [{}, {}]",
                            name_of(pass.mode), run.runner.model.metrics()[index_].name, value,
                            lower_, upper_));
    }
  }

 private:
  double lower_;
  double upper_;
  int index_;
};

/// Up to `limit` different entries of [0, size), by Floyd's method.
std::set<Index> choose_entries(Index size, Index limit, RandomStream stream) {
  std::set<Index> chosen;
  for (Index top = size - std::min(size, limit); top < size; ++top) {
    if (!chosen.insert(static_cast<Index>(stream.bits(0, top) % (top + 1))).second)
      chosen.insert(top);
  }
  return chosen;
}

struct Estimate {
  double value;
  double tolerance;

  bool covers(double computed) const { return std::abs(computed - value) <= tolerance; }
};

/// Compares gradients with fourth-order differences, on the first mini-batch of a mode. It changes
/// no weights, statistics or results.
class CheckGradients final : public Check {
 public:
  CheckGradients(const proto::Callback::CallbackCheckGradients& config, Index limit)
      : Check(config),
        step_size_(config.step_size()),
        is_verbose_(config.verbose()),
        limit_(limit) {
    if (!(step_size_ >= 0))
      reject("step_size is {}. Use a positive one, or 0 to have it chosen.", step_size_);
  }

  void on_pass_end(Run& run, const Pass& pass) override {
    if (pass.mode == Mode::validation || pass.mode == Mode::test) check(run, pass.mode);
  }
  void on_train_end(Run& run) override { check(run, Mode::train); }

 private:
  void check(Run& run, Mode mode) const {
    StepRunner& runner = run.runner;
    if (!applies_to(mode) || runner.data.batches(mode) == 0) return;
    const MiniBatch batch = runner.data.batch(
        mode, run.history.last_pass.contains(mode) ? run.history.last_pass[mode].epoch : 0, 0);
    const std::vector<Array> outputs = runner.run(Purpose::differentiate, batch);
    const std::vector<const Weights*> trained = model_of(runner).weights().trained();
    const std::span gradients = std::span(outputs).last(trained.size());
    const double magnitude = or_default(std::abs(outputs[0].values[0]), 1);
    const RandomStream stream = trainer_stream(runner.model.experiment()).named("check");
    Index failures = 0;
    for (int i = 0; i < count_of(trained); ++i) {
      const std::string& name = trained[i]->name();
      for (const Index entry : choose_entries(trained[i]->size(), limit_, stream.named(name))) {
        const double computed = gradients[i].values[entry];
        Estimate found = estimate(runner, batch, name, entry, magnitude);
        // An objective may be small because its terms cancel, and then it rounds as they do.
        if (!found.covers(computed) && magnitude < 1)
          found = estimate(runner, batch, name, entry, 1);
        const bool agrees = found.covers(computed);
        if (!agrees || is_verbose_) {
          run.console.line(
              fmt::format("{} weights '{}' entry {}: computed {:g}, estimated {:g}, tolerance {:g}",
                          agrees ? "gradient of" : "GRADIENT ERROR in", name, entry, computed,
                          found.value, found.tolerance));
        }
        ++run.history.gradient_entries;
        failures += agrees ? 0 : 1;
      }
    }
    run.history.gradient_failures += failures;
    if (failures > 0) {
      fail(run, fmt::format("check_gradients: {} entries differ from their estimates in {} mode",
                            failures, name_of(mode)));
    }
  }

  /// `magnitude` is the size of the numbers that the objective is summed from.
  Estimate estimate(StepRunner& runner, const MiniBatch& batch, const std::string& name,
                    Index entry, double magnitude) const {
    // The step balances the objective's rounding against the formula's error.
    const double noise = std::pow(std::numeric_limits<float>::epsilon(), 0.9);
    const double h = or_default(step_size_, magnitude * std::sqrt(noise));
    Variables& variables = runner.runtime.variables;
    const double original = runner.runtime.read(name, {entry, entry + 1})[0];
    double total = 0;
    for (const auto& [steps, factor] : {std::pair(2, -1), {1, 8}, {-1, -8}, {-2, 1}}) {
      variables.write(name, entry, original + steps * h);
      total += factor * runner.run(Purpose::evaluate, batch)[0].values[0];
    }
    variables.write(name, entry, original);
    return {total / (12 * h), std::pow(noise * magnitude / h + std::pow(h, 4) / 18, 0.9)};
  }

  double step_size_;
  bool is_verbose_;
  Index limit_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckMetric& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<CheckMetric>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckGradients& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<CheckGradients>(config, setup.settings.gradient_check_limit);
}

}  // namespace tilewise
