#pragma once

#include "api/request.hpp"
#include "commands/invocation.hpp"
#include "engine/world.hpp"

namespace tilewise {

/// What a command line would give a command, made from a request.
struct CallContext {
  CallContext(const std::string& command, const Request& request, World& world,
              std::unique_ptr<Engine>& engine);

  /// Sends console output to `listener`.
  void listen(const Listener& listener);
  /// Opens the readers.
  Data open_data(const Request& request);

  Notices notices;
  Options options;
  TrainerGroup population;
  Console console;
  OutputFiles outputs;
  Invocation call;
  Placement placement;
  Experiment experiment;
};

}  // namespace tilewise
