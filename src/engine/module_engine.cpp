#include "engine/module_engine.hpp"

#include "backend/cpu/threads.hpp"
#include "engine/host.hpp"
#include "engine/world.hpp"

namespace tilewise {
namespace {

/// The complaint of the first digest on which the ranks differ, with one that differs from rank 0.
std::optional<std::string> compare_digests(Communicator& ranks,
                                           const std::vector<ModuleEngine::Digest>& digests) {
  // Exact in double.
  std::vector<double> own;
  for (const auto& digest : digests) own.push_back(static_cast<double>(digest.value >> 12));
  std::vector<double> marks = ranks.rank() == 0 ? own : std::vector<double>(own.size());
  ranks.combine_all(marks, Reduction::max);
  for (int i = 0; i < count_of(own); ++i) marks[i] = own[i] == marks[i] ? 0 : ranks.rank();
  ranks.combine_all(marks, Reduction::max);
  for (int i = 0; i < count_of(own); ++i) {
    if (marks[i] > 0) return fmt::format("ranks 0 and {} {}", marks[i], digests[i].complaint);
  }
  return std::nullopt;
}

}  // namespace

/// The right to use the engine.
class ModuleEngine::Turn {
 public:
  explicit Turn(ModuleEngine& engine) : engine_(engine), lock_(engine.turn_) {
    if (std::exchange(engine.is_running_, true))
      reject("a signal handler has called a compiled module while it was running.");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    engine_.is_running_ = false;
    engine_.release_pending();
  }

 private:
  ModuleEngine& engine_;
  std::scoped_lock<std::recursive_mutex> lock_;
};

ModuleEngine::ModuleEngine(const ModuleOptions& options, std::function<void()> poll,
                           const gpu::Allocator& allocator)
    : options_(options), poll_(std::move(poll)) {
  const DeviceOptions& devices = options.devices;
  if (devices.threads > max_threads)
    reject("threads is {}. Use 1 to {}.", devices.threads, max_threads);
  using Clock = std::chrono::steady_clock;
  const ThreadLoan loan;
  if (options.joins_job || options.ranks == 1) {
    World& world = options.joins_job ? World::get() : World::alone();
    const auto open = [&] {
      engines_.push_back(
          std::make_unique<Engine>(world.ranks(), devices, options.first_gpu, allocator));
    };
    options.joins_job&& devices.uses_gpu
        ? world.call("opening a GPU for a compiled module", "", open)
        : open();
    runtime(0).on_progress = [this, polled = Clock::now()](double done) mutable {
      if (Clock::now() - polled < std::chrono::milliseconds(50)) return;
      if (poll_) poll_();
      if (on_progress) on_progress(done);
      polled = Clock::now();
    };
    return;
  }
  if (options.ranks > max_threads / devices.threads)
    reject("{} ranks with {} thread(s) each pass the limit of {} threads in one process.",
           options.ranks, devices.threads, max_threads);
  RankThreads& threads = threads_.emplace(options.ranks, devices.threads);
  engines_.resize(options.ranks);
  const auto open = [&](int rank) {
    engines_[rank] = std::make_unique<Engine>(threads.communicator(rank), devices,
                                              options.first_gpu + rank, allocator);
  };
  // GPUs connect to each other as they open.
  if (devices.uses_gpu) {
    threads.run(open, poll_);
  } else {
    std::ranges::for_each(axis_range(0, options.ranks), open);
  }
}

Names ModuleEngine::take_notices() {
  const Turn turn(*this);
  Names all;
  for (const auto& engine : engines_) {
    for (const std::string& line : engine->notices().take_new()) {
      if (std::ranges::count(all, line) == 0) all.push_back(line);
    }
  }
  return all;
}

ModuleEngine::~ModuleEngine() { release_pending(); }

void ModuleEngine::run(const Body& body, const std::function<void()>& prepare) {
  const Turn turn(*this);
  if (prepare) prepare();
  if (threads_) return threads_->run([&](int rank) { body(runtime(rank), rank); }, poll_);
  const ThreadLoan loan;
  use_threads(options_.devices.threads);
  body(runtime(0), 0);
}

void ModuleEngine::run_together(const std::string& title,
                                const std::function<std::vector<Digest>()>& digests,
                                const Body& body, const std::function<void()>& prepare) {
  if (!options_.joins_job) return run(body, prepare);
  std::optional<std::string> difference;
  World::get().call(title, "", [&] {
    difference = compare_digests(World::get().ranks(), digests());
    if (!difference) run(body, prepare);
  });
  if (difference) reject("{}", *difference);
}

void ModuleEngine::when_idle(std::function<void()> release) {
  {
    const std::scoped_lock lock(pending_mutex_);
    pending_.push_back(std::move(release));
  }
  if (const std::unique_lock lock(turn_, std::try_to_lock); lock && !is_running_) release_pending();
}

void ModuleEngine::release_pending() {
  std::unique_lock lock(pending_mutex_);
  const std::vector<std::function<void()>> releases = std::exchange(pending_, {});
  lock.unlock();
  for (const auto& release : releases) release();
}

void broadcast_in_job(const std::vector<std::span<std::byte>>& pieces) {
  std::string sizes;
  for (const auto piece : pieces) sizes += fmt::format("{} ", piece.size());
  Communicator& ranks = World::get().ranks();
  World::get().call("taking rank 0's state of a compiled module", sizes, [&] {
    // A binomial tree: in each round, the ranks that have the data pass it on.
    for (int have = 1; have < ranks.size(); have *= 2) {
      const bool sends = ranks.rank() < have;
      const int peer = sends ? ranks.rank() + have : ranks.rank() - have;
      if (peer >= ranks.size() || ranks.rank() >= 2 * have) continue;
      std::vector<Message> messages;
      for (const auto piece : pieces) {
        if (!piece.empty()) messages.push_back({peer, piece});
      }
      sends ? ranks.send_and_receive(messages, {}) : ranks.send_and_receive({}, messages);
    }
  });
}

}  // namespace tilewise
