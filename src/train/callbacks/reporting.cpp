#include <cmath>
#include <numeric>

#include "model/description.hpp"
#include "train/callback.hpp"

// The lines are LBANN's to the letter, since users' scripts search for them.
namespace tilewise {
namespace {

std::string prefix(const Run& run, const Pass& pass) {
  const std::string phase = pass.mode == Mode::train ? fmt::format("training epoch {}", pass.epoch)
                                                     : std::string(name_of(pass.mode));
  return fmt::format("{} (instance 0) {}", run.learner.model.name(), phase);
}

class Print final : public Callback {
 public:
  void on_pass_begin(Run& run, const Pass& pass) override {
    if (pass.mode != Mode::train) return;
    std::vector<Index> batches;
    batches.reserve(all_modes.size());
    for (const Mode mode : all_modes) batches.push_back(run.learner.data.batches(mode));
    run.console.line(fmt::format("[{}] Epoch : stats formated [tr/v/te/to] iter/epoch = [{}]",
                                 pass.epoch, fmt::join(batches, "/")));
  }

  void on_pass_end(Run& run, const Pass& pass) override {
    run.console.line(
        fmt::format("{} objective function : {:g}", prefix(run, pass), pass.objective()));
    const std::vector<Metric>& metrics = run.learner.model.metrics();
    for (int i = 0; i < count_of(metrics); ++i) {
      run.console.line(fmt::format("{} {} : {:g}{}", prefix(run, pass), metrics[i].name,
                                   pass.metric(i), metrics[i].unit));
    }
  }
};

std::string time_statistics(std::vector<double> times) {
  if (times.empty()) return "N/A mean, N/A median, N/A max, N/A min, N/A stdev";
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const double mean = std::reduce(times.begin(), times.end()) / count;
  const double median = std::midpoint(times[(times.size() - 1) / 2], times[times.size() / 2]);
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  return fmt::format("{:g}s mean, {:g}s median, {:g}s max, {:g}s min, {} stdev", mean, median,
                     times.back(), times.front(),
                     count > 1 ? fmt::format("{:g}s", std::sqrt(squares / (count - 1))) : "N/A");
}

class Timer final : public Callback {
 public:
  explicit Timer(Index skipped_steps) : skipped_steps_(skipped_steps) {}

  void on_pass_end(Run& run, const Pass& pass) override {
    const Index steps = std::ssize(pass.seconds);
    const Index earlier = run.learner.step - steps;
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
  void on_train_begin(Run& run) override { run.console.line(describe(run.learner.model)); }
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPrint& config,
                                        const CallbackSetup& setup) {
  if (config.interval() > 1) note_idle_fields(config, {"interval"}, setup.notices);
  note_idle_fields(config, {"print_global_stat_only"}, setup.notices);
  return std::make_unique<Print>();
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
