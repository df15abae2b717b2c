#include <cmath>
#include <numeric>

#include "lbann/callbacks/callbacks.hpp"
#include "lbann/model/description.hpp"

// The lines are LBANN's to the letter, since users' scripts search for them.
namespace tilewise {
namespace {

std::string phase_of(const Run& run, const Pass& pass) {
  return pass.mode == Mode::train
             ? fmt::format("training epoch {}", pass.epoch - run.runner.state.first_epoch)
             : std::string(name_of(pass.mode));
}

std::string prefix(const Run& run, const Pass& pass) {
  return instance_of(run) + " " + phase_of(run, pass);
}

double mean_of(const std::vector<double>& numbers) {
  return std::reduce(numbers.begin(), numbers.end()) / static_cast<double>(numbers.size());
}

/// Of two or more.
double deviation_of(const std::vector<double>& numbers) {
  const double mean = mean_of(numbers);
  double squares = 0;
  for (const double number : numbers) squares += (number - mean) * (number - mean);
  return std::sqrt(squares / static_cast<double>(numbers.size() - 1));
}

void print_global_statistics(Run& run, const Pass& pass) {
  if (!run.population.synchronize(TrainerGroup::Reason::figures)) return;
  const Model& model = model_of(run.runner);
  const auto say = [&](const std::string& what, const std::string& name, double value,
                       const std::string& unit) {
    if (run.population.index() == 0)
      run.console.line(fmt::format("{} {} {} {} : {:g}{}", model.name(), what, phase_of(run, pass),
                                   name, value, unit));
  };
  say("global average", "objective function", mean_of(run.population.gather(pass.objective())), "");
  const std::vector<double> counts =
      run.population.gather(static_cast<double>(model.metrics().size()));
  for (int i = 0; i < std::ranges::min(counts); ++i) {
    const auto& [name, unit] = model.metrics()[i];
    const std::vector<double> values = run.population.gather(pass.metric(i));
    for (const auto& [what, value] : {std::pair("average", mean_of(values)),
                                      {"min", std::ranges::min(values)},
                                      {"max", std::ranges::max(values)},
                                      {"stdev", deviation_of(values)}})
      say(fmt::format("(global {})", what), name, value, unit);
  }
}

class Print final : public Callback {
 public:
  Print(bool shows_own, bool shows_global) : shows_own_(shows_own), shows_global_(shows_global) {}

  void on_pass_begin(Run& run, const Pass& pass) override {
    if (pass.mode != Mode::train || run.population.index() > 0) return;
    std::vector<Index> batches;
    batches.reserve(all_modes.size());
    for (const Mode mode : all_modes) batches.push_back(run.runner.data.batches(mode));
    run.console.line(fmt::format("[{}] Epoch : stats formated [tr/v/te/to] iter/epoch = [{}]",
                                 run.runner.state.epochs_done(), fmt::join(batches, "/")));
  }

  void on_pass_end(Run& run, const Pass& pass) override {
    if (shows_own_) print_own(run, pass);
    if (shows_global_ && pass.mode != Mode::tournament) print_global_statistics(run, pass);
  }

 private:
  static void print_own(Run& run, const Pass& pass) {
    run.console.line(
        fmt::format("{} objective function : {:g}", prefix(run, pass), pass.objective()));
    const std::vector<Metric>& metrics = run.runner.model.metrics();
    for (int i = 0; i < count_of(metrics); ++i) {
      run.console.line(fmt::format("{} {} : {:g}{}", prefix(run, pass), metrics[i].name,
                                   pass.metric(i), metrics[i].unit));
    }
  }

  bool shows_own_;
  bool shows_global_;
};

std::string time_statistics(std::vector<double> times) {
  if (times.empty()) return "N/A mean, N/A median, N/A max, N/A min, N/A stdev";
  std::ranges::sort(times);
  const double median = std::midpoint(times[(times.size() - 1) / 2], times[times.size() / 2]);
  return fmt::format("{:g}s mean, {:g}s median, {:g}s max, {:g}s min, {} stdev", mean_of(times),
                     median, times.back(), times.front(),
                     times.size() > 1 ? fmt::format("{:g}s", deviation_of(times)) : "N/A");
}

class Timer final : public Callback {
 public:
  explicit Timer(Index skipped_steps) : skipped_steps_(skipped_steps) {}

  void on_pass_end(Run& run, const Pass& pass) override {
    const Index steps = std::ssize(pass.seconds);
    const Index earlier = run.runner.state.step - steps;
    const Index skipped =
        pass.mode == Mode::train ? std::clamp<Index>(skipped_steps_ - earlier, 0, steps) : 0;
    run.console.line(fmt::format("{} run time : {:g}s", prefix(run, pass),
                                 std::reduce(pass.seconds.begin(), pass.seconds.end())));
    run.console.line(
        fmt::format("{} mini-batch time statistics : {}", prefix(run, pass),
                    time_statistics({pass.seconds.begin() + skipped, pass.seconds.end()})));
  }

 private:
  Index skipped_steps_;
};

class PrintModelDescription final : public Callback {
 public:
  void on_train_begin(Run& run) override { run.console.line(describe(model_of(run.runner))); }
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPrint& config,
                                        const CallbackSetup& setup) {
  if (config.interval() > 1) note_idle_fields(config, {"interval"}, setup.notices);
  const bool is_global = setup.settings.global_statistics && setup.model.experiment().trainers > 1;
  if (!is_global) note_idle_fields(config, {"print_global_stat_only"}, setup.notices);
  return std::make_unique<Print>(!is_global || !config.print_global_stat_only(), is_global);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackTimer& config,
                                        const CallbackSetup&) {
  return std::make_unique<Timer>(std::max<Index>(config.skip_steps(), 0));
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPrintModelDescription&,
                                        const CallbackSetup&) {
  return std::make_unique<PrintModelDescription>();
}

}  // namespace tilewise
