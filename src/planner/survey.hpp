#pragma once

#include "planner/arrangement.hpp"
#include "planner/cost_model.hpp"

namespace tilewise {

/// A quick look at the first request of a workload, on the ranks that have the most to do.
struct Estimate {
  Duration time;
  /// Without the kernels' workspaces.
  Index bytes = 0;
  Index arena_bytes = 0;
};

/// The ranks whose memory stands for that of all. In a small job it is each of them. In a large one
/// it is one from each of the fullest few sets of ranks whose tiles are equally large.
std::vector<int> fullest_ranks(const SplitGraph& split);

/// Works out what arrangements of one model would cost, without running them or communicating.
class Survey {
 public:
  /// `workload` has every kind of mini-batch of the run, and the heaviest first.
  Survey(Model& definition, const Backends& devices, std::vector<GraphRequest> workload,
         Machine machine)
      : model(definition), backends(devices), workload_(std::move(workload)), machine_(machine) {}

  /// Gives the weights their homes, and saves no memory.
  Arrangement arrange(const Placement& placement) const;
  /// Fewer chains make for a quicker and rougher figure.
  Estimate estimate(const Arrangement& arrangement, Chaining chains = Chaining::worthwhile) const;
  /// Exactly what a rank takes, for the whole workload.
  Index planned_bytes(const Arrangement& arrangement, int rank) const;
  /// The same for the fullest ranks. Above 16 GiB it leaves out the kernels' workspaces, since
  /// building kernels for such tiles takes minutes.
  std::map<int, Index> peaks(const Arrangement& arrangement) const;
  Index peak_bytes(const Arrangement& arrangement) const;

  SplitGraph split_graph(const Arrangement& arrangement, const GraphRequest& request) const;
  /// The first graph of the heaviest mini-batch.
  SplitGraph heaviest(const Arrangement& arrangement) const;
  const GraphRequest& main_request() const { return workload_.front(); }
  /// True if no layer lets one sample of a mini-batch affect another.
  bool samples_are_independent() const;

  Model& model;
  Backends backends;
  /// The inputs that are read ahead of their run.
  std::set<std::string> prefetched;
  /// One rank reads them for all. Every rank is planned as if it were that one.
  bool is_scattered = false;

 private:
  std::map<int, Index> bytes_of(const Arrangement& arrangement, const std::vector<int>& ranks,
                                Index exact_up_to) const;

  std::vector<GraphRequest> workload_;
  Machine machine_;
};

}  // namespace tilewise
