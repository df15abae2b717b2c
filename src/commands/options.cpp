#include "commands/options.hpp"

#include <array>

#include <CLI/CLI.hpp>

#include "base/text.hpp"
#include "engine/host.hpp"
#include "lbann/model/strategy.hpp"
#include "schema/messages.hpp"

namespace tilewise {
namespace {

constexpr const char* hidden = "";

/// LBANN's flags that tune or trace its internals, and so cannot change a result here.
constexpr std::array idle_flags = {"serialize_io",
                                   "load_model_weights_dir_is_complete",
                                   "hydrogen_block_size",
                                   "trainer_grid_height",
                                   "max_io_thread_rngs",
                                   "use_data_store",
                                   "preload_data_store",
                                   "node_sizes_vary",
                                   "keep_sample_order",
                                   "load_full_sample_list_once",
                                   "ltfb_verbose",
                                   "multitrainer_verbose",
                                   "print_affinity",
                                   "stack_trace_to_file",
                                   "disable_signal_handler",
                                   "no_inplace",
                                   "no_backprop_disable",
                                   "disable-cudnn-tensor-ops",
                                   "init_shmem",
                                   "init_nvshmem",
                                   "caliper",
                                   "data_store_",
                                   "trainer_",
                                   "hang"};

constexpr std::array unsupported_flags = {"sample_list_"};

/// Entries that end with an underscore are prefixes.
template <class Flags> bool lists(const Flags& flags, const std::string& name) {
  return std::ranges::any_of(flags, [&](std::string_view flag) {
    return flag.ends_with('_') ? name.starts_with(flag) : name == flag;
  });
}

void handle_other(const std::string& argument, const CLI::App& app, Notices& notices) {
  if (!argument.starts_with("--")) {
    reject("cannot read the argument '{}'. Flags have the form --name=value, as in --prototext={}.",
           argument, argument);
  }
  const std::string name = argument.substr(2, argument.find('=') - 2);
  if (lists(idle_flags, name)) {
    notices.add("--{} has no effect", name);
    return;
  }
  if (lists(unsupported_flags, name)) refuse("--" + name);
  Names known;
  for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  reject("there is no flag --{}.{}", name,
         or_default(suggestion("--" + name, known), " See 'tilewise --help'."));
}

template <class Size> void add_size(CLI::App& app, const char* flag, Size& size, const char* help) {
  const auto set = [flag, &size](const std::string& text) {
    size = parse_bytes(text).value_or(0);
    if (size < 1)
      reject("cannot read {}={}. Write a size such as 8GiB, 1.5GB or 512MiB.", flag, text);
  };
  app.add_option_function<std::string>(flag, set, help)->type_name("SIZE");
}

void add_overrides(CLI::App& app, Overrides& overrides) {
  app.option_defaults()->group("Overrides of the experiment");
  app.add_option("--mini_batch_size", overrides.mini_batch_size,
                 "Samples per step, over all ranks");
  app.add_option("--num_epochs", overrides.num_epochs, "Passes over the training data");
  app.add_option("--random_seed,--rand_seed", overrides.random_seed, "Seed of all random numbers")
      ->envname("LBANN_RANDOM_SEED");
  app.add_option("--data_filedir", overrides.data_folder,
                 "Folder of every reader. For one role there are --data_filedir_ROLE, "
                 "--data_filename_ROLE and --label_filename_ROLE: train, validate or test");
  auto* fraction = app.add_option("--data_reader_fraction", overrides.fraction,
                                  "Share of each reader's samples");
  app.add_option("--absolute_sample_count", overrides.sample_count,
                 "Number of each reader's samples")
      ->excludes(fraction);
  app.add_flag("--disable_distconv", overrides.drop_strategies, "Drop every parallel_strategy")
      ->envname("LBANN_DISABLE_DISTCONV");
  for (const std::string role : {"train", "validate", "test"}) {
    Overrides::ReaderFiles& files = overrides.readers[role];
    app.add_option("--data_filedir_" + role, files.folder)->group(hidden);
    app.add_option("--data_filename_" + role, files.data)->group(hidden);
    app.add_option("--label_filename_" + role, files.labels)->group(hidden);
  }
}

void add_splitting(CLI::App& app, Options& options) {
  app.option_defaults()->group("Splitting");
  app.add_option("--split", options.split,
                 "Ranks along sample, channel, filter, depth, height and width, as in "
                 "sample=2,depth=2; or auto")
      ->type_name("MESH");
  add_size(app, "--memory-limit", options.memory_limit,
           "Per rank, as in 8GiB. Recompute or use micro-batches to stay within it");
  app.add_flag("--shard-weights", options.shards_weights,
               "Spread all weights, gradients and optimizer state over the ranks");
  app.add_option("--num-subgrids,--num-subgrids-block-order", options.subgrids,
                 "Equal blocks of ranks, for layers' grid tags")
      ->envname("LBANN_NUM_SUBGRIDS")
      ->check(CLI::Range(0, max_ranks).description(""));
  app.add_option("--ranks", options.ranks, "For plan. Default: those of --split, else of this job")
      ->check(CLI::Range(1, max_ranks).description(""));
}

void add_devices(CLI::App& app, Options& options) {
  app.option_defaults()->group("Devices");
  const auto add_device = [&](const char* flag, std::optional<Device>& device, const char* help) {
    const auto set = [&](const std::string& name) {
      device = name == "gpu" ? Device::gpu : Device::cpu;
    };
    return app.add_option_function<std::string>(flag, set, help)
        ->check(CLI::IsMember({"cpu", "gpu"}));
  };
  add_device("--default-device", options.default_device, "For layers that name none. Default: cpu")
      ->excludes(add_device("--device", options.device, "Replaces every device in the file"));
  const auto disable_cuda = [&] {
    if (options.device == Device::gpu || options.default_device == Device::gpu)
      reject("--disable_cuda contradicts the flag that asks for a GPU. Keep one of them.");
    options.device = Device::cpu;
  };
  app.add_flag_callback("--disable_cuda", disable_cuda)->group(hidden);
  app.add_option("--precision", options.precision,
                 "Of products, and of stored activations. Weights and sums stay in float")
      ->check(CLI::IsMember({"fp32", "tf32", "bf16", "fp16"}));
  app.add_option("--gpu-messages", options.gpu_messages, "Default: nccl wherever it can work")
      ->check(CLI::IsMember({"nccl", "mpi"}));
  app.add_flag("--no-gpu-graphs", options.no_gpu_graphs,
               "Launch each kernel, and replay no CUDA graph");
  app.add_flag("--tune-convolutions", options.tunes_convolutions,
               "Time cuDNN's engines for each convolution, and keep the fastest for later runs");
  const auto set_architectures = [&](const std::string& list) {
    for (const std::string& name : CLI::detail::split(list, ',')) {
      const Index number = name.starts_with("sm_") ? parse_integer(name.substr(3)).value_or(0) : 0;
      if (number < 1 || number > 9999)
        reject("cannot read --compile-for={}. Write a list such as sm_80,sm_90.", list);
      options.architectures.push_back(static_cast<int>(number));
    }
  };
  app.add_option_function<std::string>(
         "--compile-for", set_architectures,
         "For plan: compile the GPU's kernels into the cache, as in sm_80,sm_90")
      ->type_name("LIST");
}

void add_running(CLI::App& app, Options& options) {
  app.option_defaults()->group("Running");
  app.add_option("--threads,--omp_num_threads", options.threads,
                 "Per rank. Default: its share of its cores")
      ->check(CLI::Range(1, max_threads));
  app.add_option("--gradient-check-limit", options.job.gradient_check_limit,
                 "Entries of each weights object that check_gradients probes")
      ->check(CLI::PositiveNumber.description(""));
  app.add_flag("--exact-convolution", options.exact_convolution,
               "Never use Winograd's algorithm, which is faster but rounds more");
  app.add_flag("--exit_after_setup", options.exit_after_setup,
               "Check and compile, but do not train");
  app.add_flag("--poison", options.poison, "For debugging: fill unused memory with NaN");
}

void add_trainers(CLI::App& app, Options& options) {
  app.option_defaults()->group("Several trainers");
  app.add_option("--procs_per_trainer", options.procs_per_trainer,
                 "Ranks for each model. Default: all")
      ->envname("LBANN_PROCS_PER_TRAINER");
  app.add_flag("--generate_multi_proto", options.has_file_per_trainer,
               "Trainer N reads 'trainerN' where a file's name has 'trainer0'");
  app.add_flag("--ltfb_allow_global_statistics", options.job.global_statistics,
               "The print callback adds figures over all trainers");
}

void add_data(CLI::App& app, Options& options) {
  app.option_defaults()->group("Data");
  auto* threads = app.add_option("--num_io_threads", options.io_threads,
                                 "Per rank, to read samples ahead of time. 0 turns that off")
                      ->check(CLI::Range(0, max_threads).description(""));
  app.add_flag_callback("--disable_background_io_activity", [&] { options.io_threads = 0; })
      ->excludes(threads)
      ->group(hidden);
  add_size(app, "--data-cache", options.job.data.cache_bytes,
           "Per rank: keep this much of what it reads in memory");
  app.add_option("--replace-nan", options.overrides.nan_replacement,
                 "The number that every reader takes for NaN, which is otherwise an error");
  app.add_flag("--refuse-ignored-labels", options.job.data.refuses_ignored_labels,
               "A label of -100 is an error, as any other outside the classes is");
  app.add_flag("--load-on-all-ranks", options.job.data.loads_on_all_ranks,
               "Each rank runs Python's data sets itself. They must give the same samples on all");
}

void add_checkpoints(CLI::App& app, JobSettings& job) {
  app.option_defaults()->group("Checkpoints");
  app.add_option("--checkpoint_dir,--ckpt_dir", job.checkpoint_folder,
                 "Save here after each epoch and on a signal. The same command then resumes")
      ->type_name("DIR");
  app.add_option("--keep-checkpoints", job.kept_checkpoints,
                 "How many of the latest stay. Default: 3")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--checkpoint-interval", job.checkpoint_interval,
                 "The most seconds without a checkpoint. Default: 60, or 20 times a save's")
      ->check(CLI::PositiveNumber.description(""));
  app.add_flag("--allow-changed-data", job.allows_changed_data,
               "Resume though the data's contents have changed");
  app.add_option("--restart_dir", job.restart_folder,
                 "Resume from here, until --checkpoint_dir has a checkpoint")
      ->type_name("DIR");
  app.add_option("--load_model_weights_dir", job.weights_folder,
                 "Start from the weights of a checkpoint or of save_model")
      ->type_name("DIR");
  app.add_flag("--load-partial-weights", job.loads_partial_weights,
               "Stored weights need not all find a layer, nor the layers all their weights");
}

void add_predicting(CLI::App& app, PredictOptions& predict) {
  app.option_defaults()->group("For predict");
  app.add_option("--checkpoint", predict.checkpoints,
                 "A checkpoint, or a folder of them for the latest. Repeat it for an ensemble")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->type_name("DIR");
  app.add_option("--input", predict.inputs, "Files, patterns with *, or folders of scans")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->type_name("FILE");
  app.add_option("--output", predict.output,
                 "A file such as mask.nii.gz, or a folder. A * stands for each input's name")
      ->type_name("FILE");
  app.add_option("--input-key", predict.key, "The array in an input that holds several")
      ->type_name("NAME");
  app.add_option("--layer", predict.layer,
                 "Default: the one that the objective compares with the labels")
      ->type_name("NAME");
  app.add_flag("--classes", predict.picks_classes, "Write the number of the greatest channel");
  app.add_flag("--backup", predict.keeps_backups,
               "Keep a file in the output's place that Tilewise did not write, as NAME.~1~");
  const auto add_list = [&](const char* flag, auto& numbers, const char* help) {
    return app.add_option(flag, numbers, help)->delimiter(',')->type_name("LIST");
  };
  auto* window = add_list("--window", predict.window,
                          "Predict by sliding windows of this size, as in 96,96,96");
  add_list("--overlap", predict.overlap,
           "The share of a window that the next one covers. Default: 0.25")
      ->needs(window);
  app.add_option("--blend", predict.blend, "The weights of overlapping windows. Default: constant")
      ->check(CLI::IsMember({"constant", "gaussian"}))
      ->needs(window);
  const auto set_mirror = [&](const std::string& list) {
    Axes& axes = predict.mirror.emplace();
    for (const std::string& word : list.empty() ? Names() : CLI::detail::split(list, ',')) {
      const Index axis = parse_integer(word).value_or(-1);
      if (axis < 0 || axis > 2)
        reject("cannot read --mirror={}. Write axes of space, as in 0,2.", list);
      axes.push_back(static_cast<int>(axis));
    }
  };
  app.add_option_function<std::string>("--mirror", set_mirror,
                                       "Average over flips along all axes of space, or these")
      ->expected(0, 1)
      ->type_name("LIST");
  add_list("--spacing", predict.spacing,
           "Resample to voxels of this size, and the prediction back");
  app.add_option("--preview", predict.preview,
                 "Write a PNG of three slices, with the mask over the scan")
      ->type_name("FILE");
}

void add_output(CLI::App& app, Options& options) {
  app.option_defaults()->group("Output");
  app.add_option("--report", options.report, "Write steps, metrics and memory as JSON")
      ->type_name("FILE");
  app.add_option("--tensorboard", options.job.tensorboard,
                 "Write scalars and slice images for TensorBoard")
      ->type_name("DIR");
  app.add_option("--metrics-csv", options.job.metrics_csv,
                 "Write each pass's objective and metrics")
      ->type_name("FILE");
  app.add_option("--write-experiment", options.write_experiment,
                 "Write the experiment back in one piece; after training, with the trained weights")
      ->type_name("FILE");
  app.add_option("--trace", options.trace,
                 "Write each rank's kernels and messages as a Chrome trace")
      ->type_name("FILE");
  app.add_flag("--profile", options.profile,
               "After training, print each layer's time, GFLOP/s and GB/s");
  app.add_option("--dot", options.dot, "For plan: write the layers and their splits for Graphviz")
      ->type_name("FILE");
  const auto set_style = [&](const std::string& style) {
    if (style == "bar") options.progress = ProgressStyle::bar;
    if (style == "lines") options.progress = ProgressStyle::lines;
    if (style == "none") options.progress = ProgressStyle::none;
  };
  app.add_option_function<std::string>("--progress", set_style,
                                       "Default: a bar on a terminal, else lines")
      ->check(CLI::IsMember({"auto", "bar", "lines", "none"}));
  app.add_flag("--overwrite", options.overwrites,
               "Outputs may replace files that Tilewise did not write, except the run's inputs");
  app.add_flag("--verbose", options.verbose, "Describe the model before training");
}

void check_flags_of_command(const Options& options, const CLI::App& app, bool needs_files,
                            Notices& notices) {
  if (options.ranks && options.command != "plan") {
    reject("--ranks is for 'tilewise plan'. To run on {0} ranks, use 'mpirun -n {0} tilewise'.",
           *options.ranks);
  }
  const bool predicts = options.command == "predict";
  // Environment variables, and the flags of a model in a program, are meant for all commands.
  const auto refuse_idle = [&](const std::string& flag) {
    const bool is_typed = std::getenv(app.get_option(flag)->get_envname().c_str()) == nullptr;
    if (needs_files && is_typed)
      reject("{} has no effect on {}. Leave it out.", flag, options.command);
    notices.add("{} has no effect on {}", flag, options.command);
  };
  for (const CLI::Option* option : app.get_options()) {
    const std::string flag = option->get_name();
    const std::string& group = option->get_group();
    if (option->count() == 0 || flag == "--progress" || flag == "--overwrite") continue;
    if (group == "For predict" && !(predicts && needs_files))
      reject("{} is for 'tilewise predict'. Training saves and resumes with --checkpoint_dir.",
             flag);
    if (predicts && needs_files && group == "Experiment")
      reject("predict takes its experiment from --checkpoint. Leave out {}.", flag);
    const bool is_for_training =
        group == "Checkpoints" || flag == "--tensorboard" || flag == "--metrics-csv";
    const bool is_not_for_predict =
        group == "Output" || (group.starts_with("Overrides") && flag != "--mini_batch_size");
    if ((is_for_training && options.command != "train") || (is_not_for_predict && predicts))
      refuse_idle(flag);
  }
  const std::map<std::string, Names> idle = {
      {"predict",
       {"--procs_per_trainer", "--generate_multi_proto", "--compile-for", "--data-cache",
        "--gradient-check-limit", "--exit_after_setup"}},
      {"train", {"--dot", "--compile-for"}},
      {"plan",
       {"--write-experiment", "--trace", "--profile", "--poison", "--gpu-messages",
        "--no-gpu-graphs", "--tune-convolutions"}},
      {"describe",
       {"--report", "--trace", "--profile", "--dot", "--memory-limit", "--exact-convolution",
        "--gpu-messages", "--no-gpu-graphs", "--tune-convolutions", "--compile-for"}}};
  for (const std::string& flag : idle.at(options.command)) {
    if (app.count(flag) > 0) refuse_idle(flag);
  }
}

/// Removes the command word, if there is one.
std::string take_command(std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments[0].starts_with('-')) return "train";
  std::string command = arguments[0];
  arguments.erase(arguments.begin());
  constexpr std::array commands = {"train", "predict", "plan", "describe", "doctor"};
  if (!lists(commands, command))
    reject("there is no command '{}'. Use train, predict, plan, describe or doctor.", command);
  return command;
}

Options parse(std::vector<std::string> arguments, bool needs_files, Notices& notices) {
  Options options;
  CLI::App app("Trains neural networks whose samples or layers are too big for one device.",
               "tilewise");
  app.usage(
      "Usage: tilewise [train|plan|describe] --prototext=FILE [FLAGS]\n"
      "       tilewise predict --checkpoint=DIR --input=FILE --output=FILE [FLAGS]\n"
      "       tilewise doctor [--device=cpu|gpu]\n"
      "  train     Train, validate and test. For more ranks: mpirun -n N tilewise ...\n"
      "  predict   Apply a trained model to files, on any number of ranks\n"
      "  plan      Show each layer's split and messages, and each rank's memory, without training\n"
      "  describe  Check the experiment, and list its layers, operators and weights\n"
      "  doctor    Report this host's processor, GPUs and libraries, and check their results");
  app.set_version_flag("--version", "Tilewise " TILEWISE_VERSION);
  app.allow_extras();
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::Throw)->group("Experiment");
  constexpr std::array parts = {"prototext", "model", "reader", "metadata", "optimizer"};
  std::array<std::optional<std::string>, parts.size()> files;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    app.add_option(fmt::format("--{}", parts[i]), files[i],
                   i == 0 ? "The experiment, as text or .protobin" : "A part of it, to merge in")
        ->type_name("FILE");
  }
  add_splitting(app, options);
  add_devices(app, options);
  add_running(app, options);
  add_trainers(app, options);
  add_data(app, options);
  add_checkpoints(app, options.job);
  add_predicting(app, options.predict);
  add_output(app, options);
  add_overrides(app, options.overrides);

  if (arguments.empty()) return {.text = app.help()};
  options.command = take_command(arguments);
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::CallForVersion& version) {
    return {.text = version.what()};
  } catch (const CLI::ParseError& error) {
    reject("{}. See 'tilewise --help'.", error.what());
  }
  for (const std::string& argument : app.remaining()) handle_other(argument, app, notices);
  if (options.command == "doctor") {
    for (const CLI::Option* option : app.get_options()) {
      const bool is_typed =
          option->count() > 0 && std::getenv(option->get_envname().c_str()) == nullptr;
      if (is_typed && option->get_name() != "--device")
        reject("{} has no effect on doctor. Leave it out.", option->get_name());
    }
    return options;
  }
  for (const auto& file : files) {
    if (file) options.files.push_back(*file);
  }
  if (const PredictOptions& predict = options.predict; options.command == "predict") {
    if (needs_files &&
        (predict.checkpoints.empty() || predict.inputs.empty() || predict.output.empty()))
      reject("predict needs --checkpoint=DIR, --input=FILE and --output=FILE.");
    if (predict.blends() && options.overrides.mini_batch_size)
      reject(
          "--mini_batch_size has no effect on windows, mirroring, spacing or ensembles. Leave it "
          "out.");
    options.split = options.split.value_or("auto");
  } else if (needs_files && options.files.empty()) {
    reject("there is no experiment. Pass --prototext=FILE.");
  }
  check_flags_of_command(options, app, needs_files, notices);
  return options;
}

}  // namespace

Options parse_options(std::vector<std::string> arguments, Notices& notices) {
  return parse(std::move(arguments), true, notices);
}

Options parse_flags(const std::string& command, std::vector<std::string> flags, Notices& notices) {
  flags.insert(flags.begin(), command);
  const Options options = parse(std::move(flags), false, notices);
  if (options.command.empty()) reject("--help and --version are for the program.");
  if (options.procs_per_trainer || options.has_file_per_trainer)
    reject("a model in memory is one trainer's. Run several with the tilewise program.");
  return options;
}

}  // namespace tilewise
