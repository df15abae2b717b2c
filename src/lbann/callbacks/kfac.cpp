#include <cmath>
#include "base/inverse.hpp"
#include "base/text.hpp"
#include "lbann/callbacks/callbacks.hpp"

namespace tilewise {
namespace {

/// A setting that moves from a first value to a second, or else stays.
struct Ramp {
  double first;
  double last;

  Ramp(const std::string& text, std::string_view field, double unset) : first(unset), last(unset) {
    const Names numbers = words(text);
    if (numbers.empty()) return;
    first = parse_number(numbers.front()).value_or(0);
    last = parse_number(numbers.back()).value_or(0);
    if (numbers.size() > 2 || !(first > 0 && last > 0) || !std::isfinite(first + last)) {
      reject("K-FAC's {} is '{}'. Write one positive number, or a first and a last one.", field,
             text);
    }
  }
};

double mean_diagonal(std::span<const double> matrix, Index size) {
  double trace = 0;
  for (Index i = 0; i < size; ++i) trace += matrix[i * size + i];
  return trace / static_cast<double>(size);
}

/// Keeps K-FAC's running factors and their inverses, which the training graph reads.
class CurvatureUpdater final : public Callback {
 public:
  explicit CurvatureUpdater(const proto::KFAC& config)
      : config_(config),
        dampings_{Ramp(config.damping_act(), "damping_act", 0.03),
                  Ramp(config.damping_err(), "damping_err", 0.03),
                  Ramp(config.damping_bn_act(), "damping_bn_act", 0.03),
                  Ramp(config.damping_bn_err(), "damping_bn_err", 0.03)},
        intervals_(config.update_intervals(), "update_intervals", 1),
        decay_(or_default(config.kronecker_decay(), 0.99)),
        least_interval_(checked_interval(config.compute_interval(), "K-FAC's compute_interval")),
        inverts_on_first_rank_(parse_choice<bool>(
            or_default(config.inverse_strategy(), "all"), "valid inverse_strategy",
            {{"all", false}, {"each", false}, {"root", true}})) {
    if (!(0 < decay_ && decay_ <= 1))
      reject("K-FAC's kronecker_decay is {}. Use a number above 0, up to 1.", decay_);
    if (!(config.max_step_norm() >= 0))
      reject("K-FAC's max_step_norm is {}. Use a positive number, or inf.", config.max_step_norm());
    if (std::max(intervals_.first, intervals_.last) > 1e15)
      reject("K-FAC's update_intervals is '{}'. Use fewer steps.", config.update_intervals());
  }

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    StepRunner& runner = run.runner;
    if (batch.mode != Mode::train || model_of(runner).factors().empty() || !is_due(runner)) return;
    const std::vector<Factor> factors = model_of(runner).factors();
    std::vector<Array> outputs = runner.run(Purpose::curvature, batch);
    const std::span averages = std::span(outputs).last(factors.size());
    // The step itself reports numbers that are not finite.
    const auto is_sound = [](const Array& array) {
      return std::ranges::all_of(array.values, [](double x) { return std::isfinite(x); });
    };
    if (!std::ranges::all_of(averages, is_sound)) return;

    for (int i = 0; i < count_of(factors); ++i) {
      const double decay = is_new(runner, factors[i]) ? 0 : decay_;
      std::vector<double>& latest = averages[i].values;
      runner.runtime.variables.change(factors[i].average(), [&](Index entry, double old) {
        return latest[entry] += decay * (old - latest[entry]);
      });
    }
    std::vector<Array> inverses(factors.size());
    Communicator& ranks = runner.runtime.communicator;
    for (int i = 0; i < count_of(factors); ++i) {
      const bool is_own = ranks.rank() == (inverts_on_first_rank_ ? 0 : i % ranks.size());
      inverses[i] = is_own ? inverse_of(factors, averages, i, runner.state.local_step())
                           : Array(factors[i].shape);
    }
    for (int i = 0; i < count_of(factors); ++i) {
      ranks.combine_all(inverses[i].values, Reduction::sum);
      if (is_sound(inverses[i])) {
        write_variable(runner.runtime.variables, factors[i].inverse(), inverses[i]);
      } else if (!runner.tolerates_divergence) {
        throw Stopped(
            fmt::format("K-FAC cannot invert a factor of '{}' in step {}. Raise the damping, or "
                        "lower the learning rate.",
                        factors[i].weights, runner.state.step + 1));
      }
    }
  }

 private:
  /// An inverse that has been computed has a positive diagonal.
  static bool is_new(StepRunner& runner, const Factor& factor) {
    return runner.runtime.read(factor.inverse(), {0, 1})[0] == 0;
  }

  bool is_due(StepRunner& runner) const {
    const Index step = runner.state.local_step();
    const double share =
        static_cast<double>(step) >= static_cast<double>(config_.update_interval_steps())
            ? 1
            : static_cast<double>(step) / static_cast<double>(config_.update_interval_steps());
    const Index interval =
        std::max<Index>(static_cast<Index>(std::lerp(intervals_.first, intervals_.last, share)), 1);
    return (step % least_interval_ == 0 && step % interval == 0) ||
           std::ranges::any_of(model_of(runner).factors(),
                               [&](const Factor& factor) { return is_new(runner, factor); });
  }

  /// The damping approaches its final value by a fixed fraction at each multiple of
  /// `compute_interval`.
  double damping(int which, Index step) const {
    const auto [first, last] = dampings_[which];
    const double share = 2 * std::abs(std::log10(first / last)) /
                         or_default(static_cast<double>(config_.damping_warmup_steps()), 100);
    const Index moves = step / least_interval_ + 1;
    return std::lerp(last, first, std::pow(1 - std::min(share, 1.0), moves));
  }

  /// It has NaN where a matrix is not positive definite.
  Array inverse_of(const std::vector<Factor>& factors, std::span<const Array> averages, int number,
                   Index step) const {
    const auto group_of = [&](auto& array, Index group) {
      const Index area = array.shape[1] * array.shape[1];
      return std::span(array.values).subspan(group * area, area);
    };
    const Factor::Kind kind = factors[number].kind;
    Array inverse = averages[number];
    const Index size = inverse.shape[1];
    for (Index group = 0; group < inverse.shape[0]; ++group) {
      const std::span matrix = group_of(inverse, group);
      // Shares the damping between two factors by the sizes of their entries.
      double balance = 1;
      if (config_.use_pi() && kind != Factor::Kind::normalization) {
        const Array& partner = averages[number + (kind == Factor::Kind::inputs ? 1 : -1)];
        const double ratio =
            mean_diagonal(matrix, size) / mean_diagonal(group_of(partner, group), partner.shape[1]);
        if (std::isnormal(ratio)) balance = std::sqrt(ratio);
      }
      for (Index i = 0; i < size; ++i) {
        const int which = kind == Factor::Kind::normalization ? 2 + (i >= size / 2 ? 1 : 0)
                                                              : static_cast<int>(kind);
        matrix[i * size + i] += balance * damping(which, step);
      }
      if (!invert_positive_definite(matrix, size)) matrix[0] = NAN;
    }
    return inverse;
  }

  proto::KFAC config_;
  std::array<Ramp, 4> dampings_;
  Ramp intervals_;
  double decay_;
  Index least_interval_;
  bool inverts_on_first_rank_;
};

}  // namespace

std::unique_ptr<Callback> make_curvature_updater(const proto::KFAC& config,
                                                 const CallbackSetup& setup) {
  const Experiment& experiment = setup.model.experiment();
  return in_context(experiment.where(experiment.root.trainer().training_algorithm()), [&] {
    refuse_fields(config, {"kfac_use_interval"});
    note_idle_fields(
        config,
        {"print_time", "print_matrix", "print_matrix_summary", "distribute_precondition_compute",
         "use_eigen_decomposition", "enable_copy_errors", "enable_copy_activations"},
        setup.notices);
    for (const std::string& name : words(config.disable_layers())) setup.model.wiring().find(name);
    auto updater = std::make_unique<CurvatureUpdater>(config);
    if (setup.model.factors().empty() && config.disable_layers().empty())
      reject("K-FAC applies to none of the layers. Use SGD as the training_algorithm.");
    return updater;
  });
}

}  // namespace tilewise
