#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

// The status of a process on this host.

namespace tilewise {

struct ProcessFacts {
  std::string name;
  bool has_exited = false;
  pid_t parent = 0;
  pid_t group = 0;
};

/// Returns nullopt if there is no such process.
std::optional<ProcessFacts> facts_of_process(pid_t process);

/// The processes whose parent is `parent`.
std::vector<pid_t> children_of(pid_t parent);

/// Reads a file in the process's /proc folder, such as "maps". Returns "" if the read fails.
std::string process_file(pid_t process, const std::string& name);

/// Suspends a process, which resumes a second after this object is destroyed or this process exits.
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
