#pragma once

#include "base/output_files.hpp"
#include "comm/communicator.hpp"

namespace tilewise {

/// One scan, and where its prediction goes.
struct PredictionTask {
  /// Several if its channels are in files of their own.
  Names inputs;
  std::string output;
  /// The path of a picture, or empty.
  std::string preview;
  /// Stands for the model, the settings and the inputs as they are now. `run_tasks` sets it.
  std::string recipe;
};

/// `inputs` are files, patterns, or folders of scans. `output` and `preview` are files, in which a
/// `*` stands for each input's name, or folders. All ranks get rank 0's list.
std::vector<PredictionTask> list_tasks(Communicator& ranks, const Names& inputs,
                                       const std::string& output, const std::string& preview);

/// Checks that all outputs may be written, and then calls `predict` for each task.
///
/// If there are several, it skips those that an earlier run has done with the same `recipe`, unless
/// `redoes` is set. It goes on after an `InputError`, which all ranks must throw alike, and throws
/// one for all of them at the end.
void run_tasks(Communicator& ranks, OutputFiles& outputs, std::vector<PredictionTask> tasks,
               const std::string& recipe, bool redoes,
               const std::function<void(const std::string&)>& say,
               const std::function<void(const PredictionTask&)>& predict);

}  // namespace tilewise
