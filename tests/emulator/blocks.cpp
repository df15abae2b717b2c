#include "emulator/blocks.hpp"

#include <setjmp.h>
#include <ucontext.h>

#include <array>
#include <memory>

#include "emulator/machine.hpp"

namespace tilewise::emulator {
namespace {

/// A thread with a stack of its own. Jumps are much quicker than `swapcontext`.
struct Fiber {
  static constexpr std::size_t stack_bytes = std::size_t{256} << 10;

  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(stack_bytes);
  jmp_buf resumption;
  bool has_begun = false;
  bool is_done = true;
  int number = 0;
};

thread_local std::vector<std::unique_ptr<Fiber>> fibers;
thread_local jmp_buf scheduler;
thread_local Fiber* running = nullptr;
thread_local const std::function<void(int)>* work = nullptr;

// NOLINTBEGIN(bugprone-unsafe-functions, modernize-avoid-setjmp-longjmp)
[[gnu::noinline]] void yield() {
  if (_setjmp(running->resumption) == 0) _longjmp(scheduler, 1);
}

void serve() {
  while (true) {
    (*work)(running->number);
    running->is_done = true;
    yield();
  }
}

[[gnu::noinline]] void resume(Fiber& fiber) {
  running = &fiber;
  fiber.is_done = false;
  if (_setjmp(scheduler) != 0) return;
  if (std::exchange(running->has_begun, true)) _longjmp(running->resumption, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {running->stack.get(), 0, Fiber::stack_bytes};
  makecontext(&start, serve, 0);
  setcontext(&start);
}
// NOLINTEND(bugprone-unsafe-functions, modernize-avoid-setjmp-longjmp)

}  // namespace

void run_block(int threads, bool backwards, const std::function<void(int)>& thread) {
  work = &thread;
  while (count_of(fibers) < threads) fibers.push_back(std::make_unique<Fiber>());
  for (int finished = 0; finished == 0;) {
    for (int i = 0; i < threads; ++i) {
      fibers[i]->number = backwards ? threads - 1 - i : i;
      resume(*fibers[i]);
      finished += fibers[i]->is_done ? 1 : 0;
    }
    require(finished == 0 || finished == threads, "only some threads reach a barrier");
  }
}

void barrier() { yield(); }

}  // namespace tilewise::emulator
