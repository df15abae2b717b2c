#pragma once

#include "api/request.hpp"
#include "api/world.hpp"
#include "cli/invocation.hpp"

namespace tilewise {

/// What a command line would give a command, made from a request.
struct Setting {
  Setting(const std::string& command, const Request& request, World& world);

  /// From now on, it speaks to this one.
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
