#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

// Other processes on this host.

namespace tilewise {

struct ProcessFacts {
  std::string name;
  bool has_exited = false;
  pid_t parent = 0;
  pid_t group = 0;
};

/// None if there is no such process.
std::optional<ProcessFacts> facts_of_process(pid_t process);

/// A file of its folder in /proc, such as "maps". It is empty if that cannot be read.
std::string process_file(pid_t process, const std::string& name);

/// Suspends a process. That goes on a second after this object or this process has ended.
class Suspension {
 public:
  explicit Suspension(pid_t process);
  Suspension(const Suspension&) = delete;
  Suspension& operator=(const Suspension&) = delete;
  ~Suspension();

 private:
  /// A shell waits for this pipe to close.
  int pipe_ = -1;
};

}  // namespace tilewise
