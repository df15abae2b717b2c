#include "cli/invocation.hpp"

#include <unistd.h>
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/arranging.hpp"

namespace tilewise {

namespace {

/// A header may claim any size, and compiling for one that cannot fit would take minutes.
void require_room_for_a_sample(const Shape& shape, int ranks) {
  const Index host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  if (const Index share = entries(shape) / ranks * Index{sizeof(float)}; share > host_bytes) {
    reject(
        "a sample of {} takes {} on each of {} rank(s), but this host has {}. Check the files, "
        "crop them, or use more ranks.",
        format_shape(shape), format_bytes(share), ranks, format_bytes(host_bytes));
  }
}

}  // namespace

void Invocation::require_outputs(std::initializer_list<std::optional<std::string>> paths) const {
  for (const auto& path : paths) {
    if (path && is_first()) require_writable(*path);
  }
}

void Invocation::print_notices(bool own) const {
  const int trainer = population.index();
  for (const std::string& line : notices.take_new()) {
    if (is_first()) console.notice(line);
    if (trainer > 0 && communicator.rank() == 0 && own)
      console.notice(fmt::format("trainer {}: {}", trainer, line));
  }
}

Index Invocation::greatest(Index own) const {
  return static_cast<Index>(communicator.combine_all(static_cast<double>(own), Reduction::max));
}

Arrangement Invocation::agree_on_arrangement(Model& model, const Devices& devices,
                                             const std::vector<GraphRequest>& workload,
                                             const Data& data, int threads) const {
  for (const auto& [name, shape] : data.fields)
    require_room_for_a_sample(shape, communicator.size());
  const auto most_threads = static_cast<int>(greatest(threads));
  Brief brief = brief_of(options, model, data, most_threads, notices);
  brief.overhead = greatest(brief.overhead);
  Survey survey(model, devices.backends(), workload, {most_threads});
  survey.prefetched = prefetched_fields(options, data);
  return choose_arrangement(survey, brief, [&](const Arrangement& some) {
    return greatest(survey.planned_bytes(some, communicator.rank()));
  });
}

int Invocation::io_threads(const Model& model, int threads) const {
  return options.io_threads.value_or(
      model.uses(Device::gpu) ? threads : static_cast<int>(ceil_div(threads, 8)));
}

}  // namespace tilewise
