#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/context.hpp"
#include "base/device.hpp"
#include "base/shape.hpp"
#include "lbann/settings.hpp"
#include "train/console.hpp"

namespace tilewise {

/// Flags that replace settings of the experiment's files.
struct Overrides {
  struct ReaderFiles {
    std::optional<std::string> folder;
    std::optional<std::string> data;
    std::optional<std::string> labels;
  };

  std::optional<Index> mini_batch_size;
  std::optional<Index> num_epochs;
  std::optional<Index> random_seed;
  std::optional<std::string> data_folder;
  std::optional<double> fraction;
  std::optional<Index> sample_count;
  std::optional<double> nan_replacement;
  /// By role.
  std::map<std::string, ReaderFiles> readers;
  bool drop_strategies = false;
};

struct PredictOptions {
  /// Several are an ensemble.
  Names checkpoints;
  /// Files, patterns or folders.
  std::vector<std::string> inputs;
  std::string output;
  std::string key;
  std::string layer;
  bool picks_classes = false;
  bool keeps_backups = false;
  std::string preview;
  /// Empty for the whole sample.
  Shape window;
  std::vector<double> overlap = {0.25};
  std::string blend = "constant";
  /// Empty for all axes of space.
  std::optional<Axes> mirror;
  std::vector<double> spacing;

  bool blends() const {
    return !window.empty() || mirror || !spacing.empty() || checkpoints.size() > 1;
  }
};

/// The command line.
struct Options {
  /// Such as "train". It is empty if there is only `text` to print.
  std::string command;
  std::string text;
  /// In the order in which they merge.
  std::vector<std::string> files;
  Overrides overrides;
  std::optional<std::string> split;
  /// For `plan`.
  std::optional<int> ranks;
  int subgrids = 0;
  bool shards_weights = false;
  std::optional<Index> memory_limit;
  std::optional<Device> device;
  std::optional<Device> default_device;
  /// "fp32", "tf32", "bf16" or "fp16".
  std::optional<std::string> precision;
  /// "nccl" or "mpi".
  std::optional<std::string> gpu_messages;
  bool no_gpu_graphs = false;
  bool tunes_convolutions = false;
  /// For `plan` to compile the GPU's kernels for, as in 90 for sm_90.
  std::vector<int> architectures;
  std::optional<int> threads;
  std::optional<int> procs_per_trainer;
  /// Each trainer has files of its own.
  bool has_file_per_trainer = false;
  std::optional<int> io_threads;
  JobSettings job;
  PredictOptions predict;
  std::optional<std::string> report;
  std::optional<std::string> write_experiment;
  std::optional<std::string> trace;
  std::optional<std::string> dot;
  /// None leaves the choice to what the output is.
  std::optional<ProgressStyle> progress;
  bool overwrites = false;
  bool verbose = false;
  bool exit_after_setup = false;
  bool poison = false;
  bool exact_convolution = false;
  bool profile = false;
};

/// `arguments` lacks the program's name.
Options parse_options(std::vector<std::string> arguments, Notices& notices);
/// For a call into the library, which has its experiment and data already.
Options parse_flags(const std::string& command, std::vector<std::string> flags, Notices& notices);

}  // namespace tilewise
