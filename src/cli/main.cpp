#include <iostream>
#include <thread>

#include "backend/cpu/threads.hpp"
#include "base/error.hpp"
#include "comm/in_process.hpp"
#include "comm/launcher.hpp"
#include "comm/mpi.hpp"
#include "commands/commands.hpp"

namespace tilewise {
namespace {

struct Outcome {
  int status = 0;
  std::string message;

  void report() const { std::cerr << "error: " + message + "\n"; }
};

Outcome attempt(const std::function<void()>& body) {
  try {
    body();
    return {};
  } catch (const InputError& error) {
    return {2, error.what()};
  } catch (const std::bad_alloc&) {
    return {1, "out of memory. Use less data or a smaller model, or split over more ranks."};
  } catch (const std::exception& error) {
    return {1, error.what()};
  }
}

int run_alone(const std::vector<std::string>& arguments) {
  const Outcome outcome =
      attempt([&] { run_command(arguments, *make_single_rank(), {allowed_processors()}, 0); });
  if (outcome.status != 0) outcome.report();
  return outcome.status;
}

int run_with_mpi(const std::vector<std::string>& arguments) {
  std::unique_ptr<MpiCommunicator> world;
  if (const Outcome start = attempt([&] { world = MpiCommunicator::create(); }); !world) {
    // If rank 0 fails too, the launcher ends the others before they repeat its message.
    if (announced_rank() > 0) std::this_thread::sleep_for(std::chrono::seconds(5));
    start.report();
    return start.status;
  }
  const Outcome outcome = attempt([&] {
    const auto [neighbours, place] = world->gather_on_host(allowed_processors());
    run_command(arguments, *world, neighbours, place);
  });
  if (outcome.status != 0) {
    if (world->fail(outcome.status, [&] { outcome.report(); })) outcome.report();
  } else {
    // A rank that has finished waits here, where the failure of another can still end it.
    world->combine_all(0, Reduction::sum);
  }
  return outcome.status;
}

}  // namespace
}  // namespace tilewise

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return tilewise::needs_mpi() ? tilewise::run_with_mpi(arguments) : tilewise::run_alone(arguments);
}
