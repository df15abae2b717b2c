#include "runtime/profile.hpp"

#include <numeric>

#include "base/error.hpp"
#include "ops/attention.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

/// A layer's figures. The first three are the seconds of its kernels in each phase.
enum Column : std::uint8_t { forward, backward, update, messages, all, operations, bytes, columns };
using Row = std::array<double, columns>;

/// Nominal FLOPs, whatever the algorithm.
double operations_of(const Call& call) {
  const auto iterations = static_cast<double>(volume(call.loops));
  if (const auto* fused = dynamic_cast<const Fused*>(call.op.get())) {
    return iterations * count_of(fused->code.instructions);
  }
  const bool multiplies = dynamic_cast<const Conv*>(call.op.get()) != nullptr ||
                          dynamic_cast<const Contract*>(call.op.get()) != nullptr ||
                          dynamic_cast<const Attention*>(call.op.get()) != nullptr;
  return multiplies ? iterations * call.op->signature(call.types).work : 0;
}

void add_call(const Call& call, Cause cause, Index runs, double seconds, std::vector<Row>& rows) {
  Row& row = rows[cause.origin];
  row[static_cast<int>(cause.phase)] += seconds;
  row[operations] += static_cast<double>(runs) * operations_of(call);
  for (int tensor = 0; tensor < call.tensors(); ++tensor) {
    row[bytes] += static_cast<double>(runs * call.layout(tensor).bytes());
  }
}

std::string format_row(std::string_view name, std::size_t width, const Row& row, double steps,
                       double total) {
  std::string line = fmt::format("{:<{}}", name, width);
  for (const Column column : {all, forward, backward, update, messages}) {
    line += fmt::format(" {:9.3f}", 1e3 * row[column] / steps);
  }
  return line + fmt::format(" {:6.1f}% {:8.1f} {:7.1f}\n", 100 * row[all] / total,
                            row[operations] / row[all] / 1e9, row[bytes] / row[all] / 1e9);
}

}  // namespace

void Profile::begin_step() {
  if (++steps_ == 2) totals_.clear();
  is_on_ = true;
}

void Profile::note(const Program& program) {
  if (!is_on_ || totals_.contains(&program)) return;
  for (const std::string& name : program.origins) {
    if (std::ranges::count(names_, name) == 0) names_.push_back(name);
  }
}

void Profile::record(const Program& program, int step, double seconds) {
  if (!is_on_) return;
  Total& total = totals_.try_emplace(&program, program.steps.size()).first->second[step];
  ++total.runs;
  total.seconds += seconds;
  if (const auto* compute = std::get_if<steps::Compute>(&program.steps[step].action)) {
    const std::span<const double> links = compute->kernel->link_seconds();
    total.link_seconds.resize(links.size());
    std::ranges::transform(links, total.link_seconds, total.link_seconds.begin(), std::plus<>());
  }
}

std::string Profile::table(Communicator& ranks) const {
  if (steps_ == 0) return "There was no training step to profile.";
  std::vector<Row> rows(names_.size(), Row{});
  for (const auto& [program, totals] : totals_) {
    // A mutation may have changed the layers between programs.
    const auto by_name = [&, &origins = program->origins](Cause cause) {
      return Cause{
          static_cast<int>(std::ranges::find(names_, origins[cause.origin]) - names_.begin()),
          cause.phase};
    };
    for (int i = 0; i < count_of(totals); ++i) {
      const Step& step = program->steps[i];
      const auto& [runs, seconds, link_seconds] = totals[i];
      const auto* compute = std::get_if<steps::Compute>(&step.action);
      if (compute == nullptr) {
        const bool is_read = std::holds_alternative<steps::Feed>(step.action);
        rows[by_name(step.cause).origin][is_read ? forward : messages] += seconds;
      } else if (!compute->chain) {
        add_call(compute->call, by_name(step.cause), runs, seconds, rows);
      }
      const double in_links = std::accumulate(link_seconds.begin(), link_seconds.end(), 1e-12);
      for (int link = 0; compute != nullptr && link < count_of(link_seconds); ++link) {
        add_call(compute->chain->links[link].call, by_name(compute->causes[link]), runs,
                 seconds * link_seconds[link] / in_links, rows);
      }
    }
  }
  rows.emplace_back();
  for (int i = 0; i + 1 < count_of(rows); ++i) {
    rows[i][all] = std::accumulate(rows[i].begin(), rows[i].begin() + all, 0.0);
    std::ranges::transform(rows[i], rows.back(), rows.back().begin(), std::plus<>());
  }
  for (int column = 0; column < columns; ++column) {
    std::vector<double> figures;
    for (const Row& row : rows) figures.push_back(row[column]);
    ranks.combine_all(figures, column <= all ? Reduction::max : Reduction::sum);
    for (int i = 0; i < count_of(rows); ++i) rows[i][column] = figures[i];
  }

  std::vector<std::string> names = joined(names_, {"all layers"});
  names[0] = "(no layer)";
  const std::size_t width = std::ranges::max(names, {}, &std::string::size).size();
  const Index steps = std::max<Index>(steps_ - 1, 1);
  std::string text = fmt::format(
      "Milliseconds per training step, in the mean of {}:\n{:<{}} {:>9} {:>9} {:>9} {:>9} {:>9} "
      "{:>7} {:>8} {:>7}\n",
      steps, "layer", width, "time", "forward", "backward", "update", "messages", "share",
      "GFLOP/s", "GB/s");
  for (int i = 0; i < count_of(rows); ++i) {
    if (rows[i][all] > 0)
      text += format_row(names[i], width, rows[i], static_cast<double>(steps), rows.back()[all]);
  }
  text.pop_back();
  return text;
}

}  // namespace tilewise
