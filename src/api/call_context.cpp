#include "api/call_context.hpp"

#include "api/arrays.hpp"
#include "commands/overrides.hpp"
#include "commands/planning.hpp"

namespace tilewise {

CallContext::CallContext(const std::string& command, const Request& request, World& world,
                         std::unique_ptr<Engine>& engine)
    : options(parse_flags(command, request.flags, notices)),
      population(world.ranks(), world.ranks().size()),
      console(nullptr, ProgressStyle::bar),
      outputs(options.overwrites),
      call{options,     world.ranks(), console, notices, world.neighbours,
           world.place, population,    outputs, engine},
      placement(placement_of(options, world.ranks().size())) {
  listen(request.listener);
  options.job.data.given = given_data(request.data);
  if (!request.experiment.empty()) experiment.merge_text(request.experiment, "experiment");
  load_experiment(options, experiment);
}

void CallContext::listen(const Listener& listener) {
  if (!call.is_first()) return;
  console.on_line = listener.line;
  console.on_notice = listener.notice;
  console.on_progress = listener.progress;
}

Data CallContext::open_data(const Request& request) {
  if (const Index size = experiment.root.trainer().mini_batch_size(); size < 1)
    reject("mini_batch_size is {}. Use 1 or more.", size);
  DataSettings settings = options.job.data;
  settings.given = given_data(request.data);
  return load_data(experiment, trainer_stream(experiment), settings, notices);
}

}  // namespace tilewise
