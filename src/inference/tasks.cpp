#include "inference/tasks.hpp"

#include <filesystem>

#include "io/formats/nifti.hpp"
#include "io/volume_writer.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

Names scans_at(const std::string& input) {
  const bool is_folder_of_scans = fs::is_directory(input) && !is_array_folder(input);
  if (fs::exists(input) && !is_folder_of_scans) return {input};
  Names paths;
  for (const Match& file :
       is_folder_of_scans ? find_matches(input, "*") : find_matches("", input)) {
    if (!is_folder_of_scans || looks_like_scan(file.path)) paths.push_back(file.path);
  }
  if (paths.empty()) reject("the folder '{}' has no scan of a known format.", input);
  return paths;
}

/// In a folder, a prediction has its scan's format if that can be written and holds volumes.
std::string name_in_folder(const std::string& input) {
  const std::string name = fs::path(input.substr(0, input.find_last_not_of('/') + 1)).filename();
  const std::optional<Format> format = format_to_write(name);
  return format && format != Format::image ? name : stem_of(input) + ".nii.gz";
}

std::string path_for(std::string pattern, const std::string& input, bool is_folder,
                     const std::string& name) {
  if (const std::size_t star = pattern.find('*'); star != std::string::npos)
    return pattern.replace(star, 1, stem_of(input));
  return is_folder ? (fs::path(pattern) / name).string() : pattern;
}

void reserve_tasks(OutputFiles& outputs, const std::vector<PredictionTask>& tasks) {
  for (const PredictionTask& task : tasks) {
    for (const std::string& input : task.inputs) outputs.protect(input);
  }
  std::map<fs::path, std::string> inputs_by_output;
  for (const auto& [inputs, output, preview, recipe] : tasks) {
    const auto [known, is_new] = inputs_by_output.emplace(output, inputs[0]);
    if (!is_new)
      reject(
          "the prediction for '{}' would replace '{}', which is the prediction for '{}'. Put a * "
          "in the output for each input's name, as in 'out/*.nii.gz'.",
          inputs[0], output, known->second);
    reserve_volume(outputs, output, fmt::format("the prediction for '{}'", inputs[0]));
    if (preview.empty()) continue;
    if (format_to_write(preview) != Format::image)
      reject("cannot write the preview '{}'. End the name with .png.", preview);
    reserve_volume(outputs, preview, fmt::format("the preview of '{}'", inputs[0]));
  }
}

std::string recipe_for(const PredictionTask& task, std::string recipe) {
  for (const std::string& input : task.inputs) {
    recipe += fs::absolute(input).lexically_normal().string();
    if (fs::exists(input)) recipe += stamp_of_contents(input);
  }
  return fmt::format("{:x}", std::hash<std::string>()(recipe));
}

}  // namespace

std::vector<PredictionTask> list_tasks(Communicator& ranks, const Names& inputs,
                                       const std::string& output, const std::string& preview) {
  const auto is_folder = [](const std::string& path) {
    return !format_to_write(path) && (fs::is_directory(path) || !fs::path(path).has_extension());
  };
  Names paths;
  ranks.on_first_rank([&] {
    if (inputs.empty()) reject("there is no input. Name a file, a pattern or a folder.");
    for (const std::string& input : inputs) {
      for (const std::string& scan : scans_at(input)) {
        paths.insert(paths.end(),
                     {scan, path_for(output, scan, is_folder(output), name_in_folder(scan)),
                      path_for(preview, scan, !preview.empty() && is_folder(preview),
                               stem_of(scan) + ".png")});
      }
    }
  });
  paths = ranks.broadcast(paths);
  std::vector<PredictionTask> tasks;
  for (std::size_t i = 0; i < paths.size(); i += 3)
    tasks.push_back({{paths[i]}, paths[i + 1], paths[i + 2]});
  return tasks;
}

void run_tasks(Communicator& ranks, OutputFiles& outputs, std::vector<PredictionTask> tasks,
               const std::string& recipe, bool redoes,
               const std::function<void(const std::string&)>& say,
               const std::function<void(const PredictionTask&)>& predict) {
  ranks.on_first_rank([&] { reserve_tasks(outputs, tasks); });
  Names faults;
  for (PredictionTask& task : tasks) {
    bool is_done = false;
    ranks.on_first_rank([&] {
      task.recipe = recipe_for(task, recipe);
      is_done = tasks.size() > 1 && !redoes && was_made_by(task.output, task.recipe) &&
                (task.preview.empty() || was_made_by(task.preview, task.recipe));
    });
    if (ranks.combine_all(is_done ? 1 : 0, Reduction::max) > 0) {
      say(fmt::format("{} -> {}: done already", task.inputs[0], task.output));
      continue;
    }
    try {
      predict(task);
    } catch (const InputError& error) {
      if (tasks.size() == 1) throw;
      say(faults.emplace_back(fmt::format("{} failed: {}", task.inputs[0], error.what())));
    }
  }
  if (!faults.empty())
    reject("{} of {} scans have no prediction. The others are written.\n  {}", faults.size(),
           tasks.size(), fmt::join(faults, "\n  "));
}

}  // namespace tilewise
