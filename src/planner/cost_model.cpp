#include "planner/cost_model.hpp"

#include <cmath>

namespace tilewise {

Duration predict(const Step& step, const Program& program, const Backends& backends,
                 const Machine& machine) {
  Duration time;
  const Device device = program.device(step);
  const Rates& rates = machine.rates[device];
  const auto read = static_cast<double>(bytes_of(step.reads));
  const auto written = static_cast<double>(bytes_of(step.writes));
  if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
    const Backend& backend = *backends[device];
    const Call& call = compute->call;
    double work = compute->chain ? 0 : backend.work(call);
    for (int i = 0; i < count_of(compute->causes); ++i)
      work += backend.work(compute->chain->links[i].call);
    const double slowdown = call.results[0].dtype == DType::f64 ? 2 : 1;
    const bool is_quick = !call.operands.empty() && is_narrow(call.operands[0].dtype);
    const double speed =
        is_quick ? rates.narrow_operations_per_second : rates.operations_per_second;
    const double alone = slowdown * work / speed + (read + written) / rates.bytes_per_second;
    time.computing +=
        rates.seconds_per_kernel + alone / (device == Device::cpu ? machine.threads : 1);
  } else if (std::holds_alternative<steps::Feed>(step.action)) {
    time.computing += 2 * written / rates.bytes_per_second;
  } else if (std::holds_alternative<steps::Move>(step.action)) {
    time.communicating += written / machine.bus_bytes_per_second;
  } else if (std::holds_alternative<steps::Exchange>(step.action)) {
    const auto messages = static_cast<double>(std::max(step.reads.size(), step.writes.size()));
    time.communicating += messages * rates.seconds_per_message +
                          std::max(read, written) / rates.network_bytes_per_second;
  } else if (const auto* reduce = std::get_if<steps::AllReduce>(&step.action)) {
    // A reduce-scatter and an all-gather, each by recursive halving.
    const auto ranks = static_cast<double>(reduce->group.size());
    const double passed = written * (ranks - 1) / ranks;
    time.communicating += 2 * (std::log2(ranks) * rates.seconds_per_message +
                               passed / rates.network_bytes_per_second) +
                          3 * passed / rates.bytes_per_second;
  }
  return time;
}

Duration predict(const Program& program, const Backends& backends, const Machine& machine) {
  Duration time;
  for (const Step& step : program.steps) {
    const Duration own = predict(step, program, backends, machine);
    time.computing += own.computing;
    time.communicating += own.communicating;
  }
  return time;
}

std::map<int, double> seconds_by_origin(const Step& step, const Program& program,
                                        const Backends& backends, const Machine& machine) {
  const double seconds = predict(step, program, backends, machine).total();
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  if (compute == nullptr || !compute->chain) return {{step.cause.origin, seconds}};
  std::map<int, double> shares;
  double total = 0;
  for (int i = 0; i < count_of(compute->causes); ++i) {
    const double work = 1 + backends[compute->call.device]->work(compute->chain->links[i].call);
    shares[compute->causes[i].origin] += work;
    total += work;
  }
  for (auto& [origin, share] : shares) share *= seconds / total;
  return shares;
}

}  // namespace tilewise
