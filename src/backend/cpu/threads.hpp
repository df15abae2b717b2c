#pragma once

#include <span>
#include <vector>

namespace tilewise {

/// The processors that this process's threads may use, in ascending order.
std::vector<int> allowed_processors();

/// Binds each of the calling thread's OpenMP threads to one set of processors.
void pin_cpu_threads(std::span<const std::vector<int>> processors);

/// For the libraries that ask OpenMP how many threads to use.
void use_cpu_threads(int threads);

/// Puts the number of OpenMP threads and their processors back as it found them, since other
/// libraries in the process share the threads.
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
