#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <optional>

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
    std::function<void()> run;
  };

  Mark end() { return {this, done + std::ssize(waiting)}; }

  std::deque<Work> waiting;
  Index done = 0;
};

struct Event {
  Mark latest;
  /// The same within a recording.
  std::optional<Mark> recorded;
};

/// Calls to make again.
using Graph = std::vector<std::function<void()>>;

struct Recording {
  Queue* origin;
  Graph graph;
  /// For each stream that has joined in, its recorded work and how much of it the origin awaits.
  std::map<Queue*, std::pair<Index, Index>> streams;
};

// Ranks that are threads of one process share nothing.
thread_local std::list<Queue> queues;
thread_local std::optional<Recording> recording;
thread_local bool runs_others_early = false;

Queue* queue_of(cudaStream_t stream) {
  require(stream != nullptr, "work on the default stream");
  return reinterpret_cast<Queue*>(stream);
}

bool is_reached(Mark mark) { return mark.queue == nullptr || mark.queue->done >= mark.place; }

void reach(Mark mark) {
  while (!is_reached(mark)) {
    const Queue::Work work = std::move(mark.queue->waiting.front());
    mark.queue->waiting.pop_front();
    reach(work.after);
    if (work.run) work.run();
    ++mark.queue->done;
  }
}

cudaError_t wait_for(Mark mark) {
  if (recording) return cudaErrorStreamCaptureUnsupported;
  runs_others_early = !runs_others_early;
  for (Queue& other : queues) {
    while (runs_others_early && &other != mark.queue && !other.waiting.empty() &&
           is_reached(other.waiting.front().after)) {
      reach({&other, other.done + 1});
    }
  }
  reach(mark);
  return cudaSuccess;
}

void call_or_record(Queue* queue, const std::function<void()>& call) {
  if (!recording) return call();
  require(recording->streams.contains(queue), "work escapes a recording");
  recording->graph.push_back(call);
}

}  // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
  Queue* queue = queue_of(stream);
  call_or_record(queue, [queue, run = std::move(work)] { queue->waiting.push_back({{}, run}); });
  if (recording) ++recording->streams[queue].first;
}

extern "C" {

cudaError_t cudaGetDeviceCount(int* cards) {
  *cards = static_cast<int>(setting("GPUS", 1));
  return *cards == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int card) {
  *properties = {.name = "emulated", .uuid = {{static_cast<char>(card)}}, .major = 9};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = *highest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = reinterpret_cast<cudaStream_t>(&queues.emplace_back());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = cudaDeviceSynchronize();
  queues.remove_if([&](const Queue& queue) { return &queue == queue_of(stream); });
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  count("waits");
  return wait_for(queue_of(stream)->end());
}

cudaError_t cudaDeviceSynchronize() {
  if (recording) return cudaErrorStreamCaptureUnsupported;
  for (Queue& queue : queues) reach(queue.end());
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = reinterpret_cast<cudaEvent_t>(new Event);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete reinterpret_cast<Event*>(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  auto* event = reinterpret_cast<Event*>(handle);
  Queue* queue = queue_of(stream);
  call_or_record(queue, [=] { event->latest = queue->end(); });
  event->recorded.reset();
  if (recording) event->recorded = {queue, recording->streams[queue].first};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle, unsigned) {
  auto* event = reinterpret_cast<Event*>(handle);
  Queue* queue = queue_of(stream);
  if (recording.has_value() != event->recorded.has_value()) return cudaErrorStreamCaptureIsolation;
  if (recording && event->recorded) {
    recording->streams.try_emplace(queue);
    Index& awaited = recording->streams[event->recorded->queue].second;
    if (queue == recording->origin) awaited = std::max(awaited, event->recorded->place);
  }
  call_or_record(queue, [=] { queue->waiting.push_back({event->latest, nullptr}); });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_for(reinterpret_cast<Event*>(event)->latest);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  recording = {queue_of(stream), {}, {{queue_of(stream), {}}}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  std::optional<Recording> ended = std::exchange(recording, {});
  if (!ended) return cudaErrorIllegalState;
  for (const auto& [queue, work] : ended->streams) {
    if (queue != ended->origin && work.second < work.first) return cudaErrorStreamCaptureUnjoined;
  }
  *graph = reinterpret_cast<cudaGraph_t>(new Graph(std::move(ended->graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  *ready = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t) {
  count("replays");
  for (const auto& call : *reinterpret_cast<Graph*>(ready)) call();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(ready));
}
}

}  // namespace tilewise::emulator
