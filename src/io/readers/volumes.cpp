#include <cmath>
#include "io/formats/hdf5.hpp"
#include "io/formats/volume_file.hpp"
#include "io/readers/reader.hpp"

namespace tilewise {

namespace {

/// The files of one field.
struct Series {
  std::string field;
  std::string pattern;
  std::string key;
  std::string key_setting;
  std::vector<Match> files;
};

/// With "*.nii" and "*_mask.nii" in one folder, the masks are not samples too.
void leave_files_to_the_longer_pattern(std::vector<Series>& all) {
  for (const Series& longer : all) {
    for (Series& shorter : all) {
      if (shorter.pattern.size() >= longer.pattern.size() ||
          shorter.pattern.find('*') == std::string::npos)
        continue;
      std::erase_if(shorter.files, [&](const Match& file) {
        return std::ranges::binary_search(longer.files, file.path, {}, &Match::path);
      });
      if (shorter.files.empty())
        reject("each file that fits '{}' also fits '{}'. Tell them apart.", shorter.pattern,
               longer.pattern);
    }
  }
}

/// Puts the files of `other` in the order of the samples'.
void pair_with(const Series& samples, Series& other, Notices& notices) {
  std::map<Names, Match> unpaired;
  for (const Match& file : other.files) unpaired[file.wildcards] = file;
  other.files.clear();
  for (const Match& file : samples.files) {
    const auto partner = unpaired.extract(file.wildcards);
    if (!partner) {
      reject(
          "'{}' has no {}: no file fits '{}' with [{}] for its stars. Add it, or correct the "
          "patterns.",
          file.path, other.field, other.pattern, fmt::join(file.wildcards, ", "));
    }
    other.files.push_back(partner.mapped());
  }
  if (!unpaired.empty())
    notices.add("{} file(s) of {} have no sample, such as '{}'", unpaired.size(), other.field,
                unpaired.begin()->second.path);
}

Volume with_checked_labels(const Volume& labels, Index classes, Index sample) {
  return changed(labels, [=, name = labels.name](double x) {
    return std::isnan(x) ? x : static_cast<double>(checked_label(x, classes, sample, name));
  });
}

void require_same_space(const Volume& labels, const Volume& image, Index sample) {
  if (drop_front(labels.shape) != drop_front(image.shape)) {
    reject(
        "sample {} of {} has the shape {}, but its labels in {} have {}. Give them the same axes "
        "of space.",
        sample, image.name, format_shape(image.shape), labels.name, format_shape(labels.shape));
  }
}

Volume flattened(const Volume& source) {
  return volume_of(source.name, {entries(source.shape)},
                   source.values<double>(whole_box(source.shape)));
}

}  // namespace

Volume with_channels_first(Volume source, int space, bool has_channels_last) {
  Axes axes = axis_range(0, count_of(source.shape));
  while (count_of(axes) > space + 1 && source.shape[axes[0]] == 1) axes.erase(axes.begin());
  if (count_of(axes) == space) {
    axes.insert(axes.begin(), new_axis);
  } else if (count_of(axes) != space + 1) {
    reject(
        "{} has the shape {}, and not {} axes of space with or without one of channels. Set "
        "volumes {{ num_dims }}, or save one sample per file.",
        source.name, format_shape(source.shape), space);
  } else if (has_channels_last) {
    std::ranges::rotate(axes, axes.end() - 1);
  }
  return rearranged(std::move(source), axes);
}

Dataset readers::volumes(const proto::Reader& reader, const ReaderContext& context) {
  const proto::VolumesReader& config = reader.volumes();
  const int space = or_default(config.num_dims(), 3);
  if (space < 1 || space > 3) reject("num_dims is {}. Use 1, 2 or 3.", space);
  const std::string pattern = required(reader.data_filename(), "data_filename");
  std::vector<Series> all = {
      {"samples", pattern, config.data_key(), "volumes { data_key }"},
      {"labels", reader.label_filename(), config.label_key(), "volumes { label_key }"},
      {"responses", config.response_filename(), config.response_key(), "volumes { response_key }"}};
  std::erase_if(all,
                [](const Series& series) { return series.pattern.empty() && series.key.empty(); });
  for (Series& series : all) {
    series.pattern = or_default(series.pattern, pattern);
    series.files = find_matches(reader.data_filedir(), series.pattern);
    if (series.field == "labels" && context.classes == 0 && !config.binary_labels())
      reject(
          "it has labels but no num_labels. Set that to the number of classes, or set volumes {{ "
          "binary_labels: true }}.");
  }
  leave_files_to_the_longer_pattern(all);
  for (Series& series : std::span(all).subspan(1)) pair_with(all[0], series, context.notices);

  const Index size = std::ssize(all[0].files);
  const auto open = [=, classes = context.classes](Draw draw) {
    Sample sample;
    for (const Series& series : all) {
      const std::string& path = series.files[draw.sample].path;
      Volume found = open_volume(path, series.key, series.key_setting);
      const bool is_vector = series.field == "responses" && count_of(found.shape) < space;
      sample[series.field] =
          is_vector ? found
                    : with_channels_first(found, space,
                                          config.channels_last() || is_nifti(format_of(path)));
    }
    if (!sample.contains("labels")) return sample;
    Volume& labels = sample["labels"];
    require_same_space(labels, sample["samples"], draw.sample);
    labels = config.binary_labels()
                 ? changed(labels, [](double x) { return x == 0 || std::isnan(x) ? x : 1; })
                 : with_checked_labels(labels, classes, draw.sample);
    return sample;
  };
  return {.size = size,
          .open = open,
          .classes = context.classes,
          .opens_quickly = true,
          .held_bytes = size * std::ssize(all) * 256};
}

Dataset readers::hdf5(const proto::Reader& reader, const ReaderContext& context) {
  const std::vector<Match> files = find_matches(
      reader.data_filedir(), required(reader.data_file_pattern(), "data_file_pattern"));
  const auto open = [=, classes = context.classes](Draw draw) {
    const auto load = [&](const std::string& key, std::string_view setting) {
      return open_hdf5(files[draw.sample].path, key, fmt::format("Name the array in {}.", setting));
    };
    const auto load_volume = [&](const std::string& key, std::string_view setting) {
      const Volume found = load(key, setting);
      return found.shape.size() == 3 ? with_channels_first(found, 3, false) : found;
    };
    Sample sample = {{"samples", load_volume(reader.hdf5_key_data(), "hdf5_key_data")}};
    if (!reader.disable_responses() && !reader.hdf5_key_responses().empty()) {
      const Volume found = load(reader.hdf5_key_responses(), "hdf5_key_responses");
      if (entries(found.shape) != reader.num_responses())
        reject("sample {} of {} has the shape {}, but num_responses is {}. Make them agree.",
               draw.sample, found.name, format_shape(found.shape), reader.num_responses());
      sample["responses"] = flattened(found);
    }
    if (reader.disable_labels() || reader.hdf5_key_labels().empty()) return sample;
    const Volume labels = load_volume(reader.hdf5_key_labels(), "hdf5_key_labels");
    if (reader.hdf5_hyperslab_labels()) {
      require_same_space(labels, sample["samples"], draw.sample);
      sample["label_reconstruction"] =
          classes > 0 ? with_checked_labels(labels, classes, draw.sample) : labels;
    } else if (entries(labels.shape) == 1 && classes > 0) {
      const double label = labels.values<double>(whole_box(labels.shape))[0];
      sample["labels"] = one_hot_volume(labels.name, classes,
                                        checked_label(label, classes, draw.sample, labels.name));
    } else {
      reject(
          "{} has the shape {}. Set hdf5_hyperslab_labels for a volume of labels, or num_labels "
          "for one class number.",
          labels.name, format_shape(labels.shape));
    }
    return sample;
  };
  return {.size = std::ssize(files),
          .open = open,
          .classes = context.classes,
          .opens_quickly = true,
          .held_bytes = std::ssize(files) * 256};
}

}  // namespace tilewise
