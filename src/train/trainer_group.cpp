#include "train/trainer_group.hpp"

#include <algorithm>

namespace tilewise {
namespace {

using enum TrainerGroup::Reason;

double& count_for(std::array<double, 5>& counts, TrainerGroup::Reason reason) {
  return counts[static_cast<int>(reason)];
}

}  // namespace

std::array<double, 5> TrainerGroup::count_reasons(Reason reason) {
  std::array<double, 5> counts{};
  count_for(counts, reason) = 1;
  job_.combine_all(counts, Reduction::sum);
  return counts;
}

bool TrainerGroup::synchronize(Reason reason) {
  std::array<double, 5> counts = count_reasons(reason);
  if (count_for(counts, tournament) > 0 && count_for(counts, figures) > 0) {
    reject(
        "some trainers are at a tournament while others compare their figures. Give all the same "
        "epochs and callbacks.");
  }
  if (reason == tournament && count_for(counts, stopped) > 0) throw Stopped("");
  return count_for(counts, reason) == job_.size();
}

void TrainerGroup::end_training() {
  std::array<double, 5> counts{};
  do {
    counts = count_reasons(trained);
  } while (count_for(counts, tournament) + count_for(counts, figures) > 0);
}

void TrainerGroup::end(const std::optional<Stopped>& fault) {
  std::array<double, 5> counts{};
  do {
    counts = count_reasons(fault ? stopped : done);
  } while (count_for(counts, done) + count_for(counts, stopped) < job_.size());
  if (count_for(counts, stopped) == 0) return;
  // A trainer that another one stopped has no error of its own.
  const std::string cause = fault ? fault->what() : "";
  const std::vector<double> has_cause = gather(cause.empty() ? 0 : 1);
  const auto first = static_cast<int>(std::ranges::find(has_cause, 1) - has_cause.begin());
  const std::string text = job_.broadcast(cause, first * own_.size());
  throw Stopped(size() > 1 ? fmt::format("trainer {}: {}", first, text) : text);
}

std::vector<double> TrainerGroup::gather(double own) {
  std::vector<double> all(size(), 0);
  if (own_.rank() == 0) all[index()] = own;
  job_.combine_all(all, Reduction::sum);
  return all;
}

std::string TrainerGroup::pass_on(std::string text, const std::vector<int>& sources) {
  const std::vector<double> sizes = gather(static_cast<double>(text.size()));
  const int source = sources[index()];
  std::string taken(source == index() ? 0 : static_cast<std::size_t>(sizes[source]), '\0');
  // Each trainer's first rank sends for it.
  std::vector<Message> sends;
  std::vector<Message> receives;
  if (own_.rank() == 0) {
    for (int other = 0; other < size(); ++other) {
      if (other != index() && sources[other] == index())
        sends.push_back({other * own_.size(), std::as_writable_bytes(std::span(text))});
    }
    if (source != index())
      receives.push_back({source * own_.size(), std::as_writable_bytes(std::span(taken))});
    job_.send_and_receive(sends, receives);
  }
  return source == index() ? text : own_.broadcast(std::move(taken));
}

}  // namespace tilewise
