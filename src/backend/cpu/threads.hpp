#pragma once

#include <span>
#include <vector>

namespace tilewise {

/// The processors that this process's threads may use, in ascending order.
std::vector<int> allowed_processors();

/// Binds each of the calling thread's OpenMP threads to one set of processors. The caller itself
/// keeps all the sets, since a thread that OpenMP starts later inherits them.
void pin_cpu_threads(std::span<const std::vector<int>> processors);

/// Sets the thread count for libraries that take it from OpenMP.
void use_cpu_threads(int threads);

/// Stops idle OpenMP threads from spinning, since others need their cores. GNU's runtime ends the
/// calling thread's, so those must not be pinned.
void let_cpu_threads_sleep();

/// Restores the OpenMP thread count and affinity on destruction, since other libraries in the
/// process share the threads.
class ThreadLoan {
 public:
  ThreadLoan();
  ThreadLoan(const ThreadLoan&) = delete;
  ThreadLoan& operator=(const ThreadLoan&) = delete;
  ~ThreadLoan();

 private:
  int threads_;
  std::vector<int> processors_;
};

}  // namespace tilewise
