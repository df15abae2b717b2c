#pragma once

#include <stdexcept>

namespace tilewise {

/// Ends training early. What it has measured so far is still worth a report.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Ctrl-C was the cause.
class Interrupted : public Stopped {
 public:
  using Stopped::Stopped;
};

}  // namespace tilewise
