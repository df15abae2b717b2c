#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <thread>

#include "emulator/machine.hpp"

namespace tilewise::emulator {
namespace {

struct Queue;

/// The point in a stream after so many pieces of its work.
struct Mark {
  Queue* queue = nullptr;
  Index place = 0;
};

struct Queue {
  struct Work {
    Mark after;
    std::function<bool()> attempt;
  };

  Mark end() { return {this, done + std::ssize(waiting)}; }

  int gpu;
  std::deque<Work> waiting;
  Index done = 0;
};

struct Event {
  int gpu;
  Mark latest;
  /// The same within a capture.
  std::optional<Mark> captured;
};

struct Graph {
  int gpu;
  /// Calls to make again.
  std::vector<std::function<void()>> calls;
};

struct Capture {
  Queue* origin;
  Graph graph;
  /// For each stream that has joined in, its captured work and how much of it the origin awaits.
  std::map<Queue*, std::pair<Index, Index>> streams;
};

thread_local std::optional<Capture> capture;

/// A destroyed stream stays, since marks refer to it.
std::list<Queue>& queues() {
  static auto* const all = new std::list<Queue>;
  return *all;
}

Queue* queue_of(CUstream stream) {
  static std::array<Queue*, 64> default_streams{};
  if (stream != nullptr) return reinterpret_cast<Queue*>(stream);
  const auto lock = lock_machine();
  Queue*& own = default_streams.at(current_gpu());
  if (own == nullptr) own = &queues().emplace_back(current_gpu());
  return own;
}

bool is_reached(Mark mark) { return mark.queue == nullptr || mark.queue->done >= mark.place; }

/// Runs only the work that the mark needs. Returns false if some of it stalls.
bool reach(Mark mark) {
  while (!is_reached(mark)) {
    const Queue::Work& work = mark.queue->waiting.front();
    if (!reach(work.after) || (work.attempt && !work.attempt())) return false;
    mark.queue->waiting.pop_front();
    ++mark.queue->done;
  }
  return true;
}

CUresult query(const std::function<Mark()>& awaited) {
  if (capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const auto lock = lock_machine();
  const Mark mark = awaited();
  static bool runs_others_early = false;
  runs_others_early = !runs_others_early;
  for (Queue& other : queues()) {
    while (runs_others_early && &other != mark.queue && !other.waiting.empty() &&
           is_reached(other.waiting.front().after) && reach({&other, other.done + 1})) {
    }
  }
  if (reach(mark)) return CUDA_SUCCESS;
  run_all_streams();
  return CUDA_ERROR_NOT_READY;
}

CUresult block(const std::function<CUresult()>& ask) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  CUresult status = ask();
  for (; status == CUDA_ERROR_NOT_READY; status = ask()) {
    require(std::chrono::steady_clock::now() < deadline, "the host blocks on work that never ends");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return status;
}

void call_or_capture(Queue* queue, const std::function<void()>& call) {
  const auto lock = lock_machine();
  if (!capture) return call();
  require(capture->streams.contains(queue), "work escapes a capture");
  capture->graph.calls.push_back(call);
}

}  // namespace

CUresult drain(CUstream stream) {
  return block([=] { return cuStreamQuery(stream); });
}

std::unique_lock<std::recursive_mutex> lock_machine() {
  static auto* const mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

bool is_capturing() { return capture.has_value(); }

void run_all_streams() {
  const auto lock = lock_machine();
  for (Queue& queue : queues()) reach(queue.end());
}

void enqueue_until(CUstream stream, std::function<bool()> attempt) {
  Queue* queue = queue_of(stream);
  require(queue->gpu == current_gpu(), "work for a stream of another GPU than the current one");
  call_or_capture(queue,
                  [queue, own = std::move(attempt)] { queue->waiting.push_back({{}, own}); });
  if (capture) ++capture->streams[queue].first;
}

void enqueue(CUstream stream, std::function<void()> work) {
  enqueue_until(stream, [run = std::move(work)] {
    if (!has_fault("idle")) run();
    return true;
  });
}

extern "C" {

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  const auto lock = lock_machine();
  *stream = reinterpret_cast<CUstream>(&queues().emplace_back(current_gpu()));
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamQuery(CUstream stream) {
  return query([=] { return queue_of(stream)->end(); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  count("waits");
  return drain(stream);
}

CUresult cuCtxSynchronize() {
  return block([] {
    const auto lock = lock_machine();
    run_all_streams();
    const auto is_busy = [](const Queue& queue) {
      return queue.gpu == current_gpu() && !queue.waiting.empty();
    };
    return std::ranges::any_of(queues(), is_busy) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  *event = reinterpret_cast<CUevent>(new Event{current_gpu()});
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete reinterpret_cast<Event*>(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  auto* event = reinterpret_cast<Event*>(handle);
  Queue* queue = queue_of(stream);
  if (event->gpu != queue->gpu) return CUDA_ERROR_INVALID_HANDLE;
  call_or_capture(queue, [=] { event->latest = queue->end(); });
  event->captured.reset();
  if (capture) event->captured = {queue, capture->streams[queue].first};
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned) {
  auto* event = reinterpret_cast<Event*>(handle);
  Queue* queue = queue_of(stream);
  if (capture.has_value() != event->captured.has_value())
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  if (capture && event->captured) {
    capture->streams.try_emplace(queue);
    Index& awaited = capture->streams[event->captured->queue].second;
    if (queue == capture->origin) awaited = std::max(awaited, event->captured->place);
  }
  call_or_capture(queue, [=] { queue->waiting.push_back({event->latest, nullptr}); });
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  return query([=] { return reinterpret_cast<Event*>(event)->latest; });
}

CUresult cuEventSynchronize(CUevent event) {
  return block([=] { return cuEventQuery(event); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (stream == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  capture = {queue_of(stream), {current_gpu()}, {{queue_of(stream), {}}}};
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream, CUgraph* graph) {
  std::optional<Capture> ended = std::exchange(capture, {});
  if (!ended) return CUDA_ERROR_ILLEGAL_STATE;
  for (const auto& [queue, work] : ended->streams) {
    if (queue != ended->origin && work.second < work.first)
      return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  }
  *graph = reinterpret_cast<CUgraph>(new Graph(std::move(ended->graph)));
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long) {
  *ready = reinterpret_cast<CUgraphExec>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream) {
  count("replays");
  const Graph& graph = *reinterpret_cast<Graph*>(ready);
  if (graph.gpu != current_gpu()) return CUDA_ERROR_INVALID_CONTEXT;
  const auto lock = lock_machine();
  for (const auto& call : graph.calls) call();
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete reinterpret_cast<Graph*>(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  return cuGraphDestroy(reinterpret_cast<CUgraph>(ready));
}
}

}  // namespace tilewise::emulator
