#include "data/readers/reader.hpp"

#include <filesystem>
#include <ranges>
#include "data/transforms/transform.hpp"

namespace tilewise {

namespace {

struct ReaderKind {
  Dataset (*open)(const proto::Reader&, const ReaderContext&);
  /// The settings that this kind reads, besides those common to all readers.
  Names fields;
};

Dataset memory(const proto::Reader& /*reader*/, const ReaderContext& context) {
  if (context.given == nullptr)
    reject("it serves the arrays of a Python or C++ program, and got none. Use a reader of files.");
  return (*context.given)(context.stream);
}

const ReaderKind& reader_kind(const std::string& name) {
  using namespace readers;
  static const Names for_hdf5 = {"data_filedir",    "data_file_pattern",  "hdf5_key_data",
                                 "hdf5_key_labels", "hdf5_key_responses", "hdf5_hyperslab_labels",
                                 "num_responses",   "disable_labels",     "disable_responses"};
  static const std::map<std::string, ReaderKind> kinds = {
      {"cifar10", {cifar10, {"data_filedir"}}},
      {"cosmoflow_hdf5", {hdf5, for_hdf5}},
      {"csv",
       {csv,
        {"data_filedir", "data_filename", "separator", "decimal_mark", "skip_rows", "skip_cols",
         "has_header", "label_col", "response_col", "disable_labels", "disable_responses"}}},
      {"hdf5", {hdf5, for_hdf5}},
      {"imagenet", {imagenet, {"data_filedir", "data_filename"}}},
      {"memory", {memory, {}}},
      {"mnist", {mnist, {"data_filedir", "data_filename", "label_filename"}}},
      {"numpy", {numpy, {"data_filedir", "data_filename", "disable_labels", "disable_responses"}}},
      {"numpy_npz",
       {numpy_npz,
        {"data_filedir", "data_filename", "disable_labels", "disable_responses",
         "scaling_factor_int16"}}},
      {"python", {python, {"python"}}},
      {"python_dataset", {python_dataset, {"python_dataset"}}},
      {"synthetic", {synthetic, {"num_samples", "synth_dimensions", "synth_response_dimensions"}}},
      {"volumes", {volumes, {"data_filedir", "data_filename", "label_filename", "volumes"}}},
  };
  if (!kinds.contains(name)) {
    refuse(fmt::format("the reader '{}'", name),
           fmt::format("Use one of {}. The python reader can serve any other format.",
                       fmt::join(std::views::keys(kinds), ", ")));
  }
  return kinds.at(name);
}

/// True if a setting that the reader does not read can be ignored without changing the result.
bool is_harmless(const std::string& field, const proto::Reader& reader) {
  static const Names always = {"data_local_filedir",
                               "decimal_mark",
                               "disable_labels",
                               "disable_responses",
                               "enable_labels",
                               "enable_responses",
                               "format",
                               "gan_label_value",
                               "has_header",
                               "num_responses",
                               "sample_list_keep_order",
                               "sample_list_per_model",
                               "sample_list_per_trainer",
                               "separator"};
  if (field == "scaling_factor_int16") return reader.scaling_factor_int16() == 1;
  if (field == "label_col") return reader.name() == "numpy" && reader.label_col() == -1;
  if (field == "response_col") return reader.name() == "numpy" && reader.response_col() == -1;
  return std::ranges::count(always, field) > 0;
}

/// Throws if all file names are absolute paths outside `data_filedir`, which then has no effect.
void require_folder_in_use(const proto::Reader& reader) {
  namespace fs = std::filesystem;
  // The imagenet reader's data_filename is a list of names in that folder.
  if (reader.data_filedir().empty() || reader.name() == "imagenet") return;
  Names names = {reader.data_filename(), reader.data_file_pattern(), reader.label_filename(),
                 reader.volumes().response_filename()};
  std::erase(names, "");
  const auto lies_outside = [&](const fs::path& name) {
    if (name.is_relative()) return false;
    const fs::path inside = fs::relative(name.parent_path(), fs::absolute(reader.data_filedir()));
    return inside.empty() || *inside.begin() == "..";
  };
  if (!names.empty() && std::ranges::all_of(names, lies_outside))
    reject(
        "data_filedir is '{}', but '{}' is an absolute path outside it. Make that relative, or "
        "remove data_filedir.",
        reader.data_filedir(), names[0]);
}

}  // namespace

std::string required(const std::string& value, std::string_view field) {
  if (value.empty()) reject("it has no {}. Set it.", field);
  return value;
}

Names files_of(const proto::Reader& reader) {
  namespace fs = std::filesystem;
  const fs::path folder = reader.data_filedir();
  Names paths;
  for (const std::string& name : {reader.data_filename(), reader.data_file_pattern(),
                                  reader.label_filename(), reader.volumes().response_filename()}) {
    if (!name.empty()) paths.push_back(folder / name);
  }
  const proto::VolumesReader& volumes = reader.volumes();
  for (const auto* listed :
       {&volumes.data_files(), &volumes.label_files(), &volumes.response_files()}) {
    for (const std::string& name : *listed) paths.push_back(folder / name);
  }
  if (reader.name() == "imagenet") paths.push_back(reader.data_filename());
  if (reader.name() == "cifar10") paths.push_back(folder / "*_batch*.bin");
  if (reader.has_python())
    paths.push_back(fs::path(reader.python().module_dir()) / (reader.python().module() + ".py"));
  if (reader.has_python_dataset()) paths.push_back(reader.python_dataset().dataset_path());
  return paths;
}

void finish_dataset(const proto::Reader& reader, const ReaderContext& context, Dataset& dataset) {
  Dataset stored = dataset;
  make_openable(stored);
  dataset.open_stored = std::move(stored.open);
  dataset.is_scattered = dataset.open && !dataset.is_stable && !context.loads_on_all_ranks;
  if (dataset.pixels == Pixels::none)
    guard_against_nan(dataset, reader.has_replace_nan()
                                   ? std::optional(reader.replace_nan().value())
                                   : std::nullopt);
  if (context.cache != nullptr && dataset.open && dataset.is_stable) {
    context.cache->serve(dataset);
  } else if (context.cache != nullptr) {
    context.notices.add("--data-cache has no effect on the {} reader", reader.name());
  }
  add_transforms(reader, context.stream.named("transforms"), dataset);
  if (!dataset.open) return;
  for (const auto& [name, part] : dataset.open({0})) {
    require_sane_shape(part.shape, part.name);
    dataset.fields[name].shape = part.shape;
    dataset.fields[name].name = part.name;
  }
}

Dataset open_dataset(const proto::Reader& reader, const ReaderContext& context) {
  const ReaderKind& kind = reader_kind(reader.name());
  const Names used =
      joined(kind.fields, {"name", "role", "shuffle", "validation_fraction", "tournament_fraction",
                           "absolute_sample_count", "first_n", "fraction_of_data_to_use",
                           "num_labels", "transforms", "replace_nan"});
  refuse_fields(reader, {"gan_labelling", "sample_list"});
  for (const std::string& field : set_fields(reader)) {
    if (std::ranges::count(used, field) > 0) continue;
    if (!is_harmless(field, reader))
      reject("it sets {}, which the {} reader does not read. Remove it, or use another reader.",
             field, reader.name());
    context.notices.add("{} has no effect on the {} reader", field, reader.name());
  }
  require_folder_in_use(reader);
  if (context.given != nullptr && kind.open != memory)
    reject("there are samples in memory for its role too. Name it \"memory\", or leave them out.");
  if (reader.num_labels() < 0)
    reject("num_labels is {}. Use the number of classes.", reader.num_labels());
  ReaderContext own = context;
  own.classes = or_default<Index>(reader.num_labels(), context.classes);
  Dataset dataset = kind.open(reader, own);
  if (dataset.fields.contains("labels")) dataset.classes = dataset.fields["labels"].shape[0];
  finish_dataset(reader, own, dataset);
  return dataset;
}

}  // namespace tilewise
