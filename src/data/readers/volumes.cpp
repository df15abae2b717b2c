#include "data/readers/volumes.hpp"

#include <cmath>
#include <filesystem>
#include "base/labels.hpp"
#include "base/open_file.hpp"
#include "io/formats/hdf5.hpp"
#include "io/formats/volume_file.hpp"

namespace tilewise {

namespace {

constexpr Index most_stacked_samples = Index{1} << 26;

/// The files of one field.
struct Series {
  std::string field;
  std::string pattern;
  std::string key;
  std::string key_setting;
  /// Instead of the pattern.
  Names listed;
  std::vector<Match> files;
};

/// Where a sample is: in which file of each series, and maybe at which index of its first axis.
struct SamplePlace {
  Index file;
  std::optional<Index> item;
};

Scan open_file_of(const Series& series, Index file) {
  return open_scan(series.files[file].path, series.key, series.key_setting,
                   series.field == "labels" ? Content::labels : Content::values)
      .with_channels_last();
}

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

/// Reorders the files of `other` to match the sample files.
void pair_with(const Series& samples, Series& other, Notices& notices) {
  if (!samples.listed.empty() || !other.listed.empty()) {
    if (other.files.size() != samples.files.size())
      reject("it has {} file(s) of samples, but {} of {}. List them in pairs.",
             samples.files.size(), other.files.size(), other.field);
    return;
  }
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

/// The sample files come first. The other series are not yet paired with them.
std::vector<Series> find_series(const proto::Reader& reader) {
  const proto::VolumesReader& config = reader.volumes();
  const auto list = [](const auto& names) { return Names(names.begin(), names.end()); };
  std::vector<Series> all = {{"samples", reader.data_filename(), config.data_key(),
                              "volumes { data_key }", list(config.data_files())},
                             {"labels", reader.label_filename(), config.label_key(),
                              "volumes { label_key }", list(config.label_files())},
                             {"responses", config.response_filename(), config.response_key(),
                              "volumes { response_key }", list(config.response_files())}};
  if (all[0].listed.empty()) required(all[0].pattern, "data_filename");
  std::erase_if(all, [](const Series& series) {
    return series.pattern.empty() && series.key.empty() && series.listed.empty();
  });
  for (Series& series : all) {
    if (series.pattern.empty() && series.listed.empty())
      std::tie(series.pattern, series.listed) = std::pair(all[0].pattern, all[0].listed);
    if (series.listed.empty() != all[0].listed.empty() ||
        (!series.listed.empty() && !series.pattern.empty()))
      reject(
          "it has both a pattern and a list of files. Give all of its files in one of these ways.");
    if (series.listed.empty()) series.files = find_matches(reader.data_filedir(), series.pattern);
    for (const std::string& name : series.listed)
      series.files.push_back({std::filesystem::path(reader.data_filedir()) / name});
  }
  leave_files_to_the_longer_pattern(all);
  return all;
}

/// Returns `setting` (which may be "stored") if set, else the orientation of the first scan with an
/// affine, else "".
std::string orientation_for(const std::string& setting, const Series& scans) {
  if (!setting.empty()) {
    if (setting != "stored" && !is_orientation(setting))
      reject(
          "orientation is \"{}\". Use \"stored\", or one letter from each of RL, AP and SI, as in "
          "\"RAS\".",
          setting);
    return setting;
  }
  for (Index file = 0; file < std::ssize(scans.files); ++file) {
    const std::string& path = scans.files[file].path;
    const OpenFile for_its_messages(path);
    const Format format = format_of(path);
    if (!has_x_first(format) && format != Format::dicom && format != Format::metaimage) continue;
    if (const std::optional<VoxelAffine> affine = open_file_of(scans, file).affine())
      return orientation_of(*affine);
  }
  return "";
}

/// The channel axis, or a new axis if there is none, followed by `space` spatial axes.
Axes channels_first(const Volume& source, int space, bool has_channels_last) {
  Axes axes = used_axes(source.shape, space, has_channels_last);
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
  return axes;
}

/// One field of a sample, channels first, with its spatial axes in the file's order.
struct Part {
  Volume volume;
  std::optional<VoxelGrid> grid;
  bool is_vector = false;
};

Part open_part(const Series& series, SamplePlace place, int space, bool has_channels_last) {
  const Scan scan = open_file_of(series, place.file);
  const Volume found = place.item ? item_of(scan.volume, *place.item) : scan.volume;
  if (series.field == "responses" && count_of(found.shape) < space) return {found, {}, true};
  const Format format = format_of(series.files[place.file].path);
  if (format == Format::image) {
    if (space != 2) reject("{} is an image. Set volumes {{ num_dims: 2 }}.", found.name);
    return {found};
  }
  const Axes axes =
      channels_first(found, space, has_channels_last || is_nifti(format) || scan.channel_axis);
  Part part{rearranged(found, axes)};
  Axes of_space(axes.begin() + 1, axes.end());
  for (int& axis : of_space) axis += place.item ? 1 : 0;
  if (const std::optional<VoxelAffine> affine = scan.affine(); affine && of_space.back() < 3)
    part.grid = {*affine, of_space, drop_front(part.volume.shape), found.name};
  return part;
}

std::vector<SamplePlace> places_of_samples(const std::vector<Series>& all, bool has_sample_axis) {
  std::vector<SamplePlace> places;
  for (Index file = 0; file < std::ssize(all[0].files); ++file) {
    if (!has_sample_axis) {
      places.push_back({file});
      continue;
    }
    const Volume first = open_file_of(all[0], file).volume;
    for (const Series& series : std::span(all).subspan(1)) {
      if (const Volume other = open_file_of(series, file).volume; other.shape[0] != first.shape[0])
        reject("{} has {} samples along its first axis, but {} has {} {}. Make them agree.",
               first.name, first.shape[0], other.name, other.shape[0], series.field);
    }
    if (std::ssize(places) + first.shape[0] > most_stacked_samples)
      reject("{} brings the samples past the limit of 2^26.", first.name);
    for (Index item = 0; item < first.shape[0]; ++item) places.push_back({file, item});
  }
  return places;
}

Reorientation reorientation_of(const Part& scan, const std::string& orientation) {
  if (!scan.grid) return {};
  const std::string stored = orientation_of(scan.grid->affine);
  std::string letters;
  for (const int axis : scan.grid->axes) letters += stored[axis];
  return Reorientation::between(letters, orientation);
}

Volume with_checked_labels(const Volume& labels, Index classes, Index sample) {
  return changed(labels, [=, name = labels.name](double x) {
    return std::isnan(x) || x == ignored_label
               ? x
               : static_cast<double>(checked_label(x, classes, sample, name));
  });
}

Volume with_binary_labels(const Volume& labels) {
  return changed(labels,
                 [](double x) { return x == 0 || x == ignored_label || std::isnan(x) ? x : 1; });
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

Axes used_axes(const Shape& shape, int space, bool has_channels_last) {
  Axes axes = axis_range(0, count_of(shape));
  while (count_of(axes) > space + 1 && shape[axes[0]] == 1) axes.erase(axes.begin());
  while (count_of(axes) > space + 1 && count_of(axes) <= 4) {
    const auto end = axes.end() - (has_channels_last ? 1 : 0);
    const auto flat =
        std::ranges::find(axes.begin() + 1, end, 1, [&](int axis) { return shape[axis]; });
    if (flat == end) break;
    axes.erase(flat);
  }
  return axes;
}

Dataset readers::volumes(const proto::Reader& reader, const ReaderContext& context) {
  const proto::VolumesReader& config = reader.volumes();
  const int space = or_default(config.num_dims(), 3);
  if (space < 1 || space > 3) reject("num_dims is {}. Use 1, 2 or 3.", space);
  std::vector<Series> all = find_series(reader);
  if (std::ranges::count(all, "labels", &Series::field) > 0 && context.classes == 0 &&
      !config.binary_labels())
    reject(
        "it has labels but no num_labels. Set that to the number of classes, or set volumes {{ "
        "binary_labels: true }}.");
  for (Series& series : std::span(all).subspan(1)) pair_with(all[0], series, context.notices);

  const auto places = std::make_shared<const std::vector<SamplePlace>>(
      places_of_samples(all, config.sample_axis()));
  const Index size = std::ssize(*places);
  const std::string orientation =
      orientation_for(or_default(config.orientation(), context.orientation), all[0]);
  const auto reorientation = [=, scans = all[0]](Index sample) {
    return reorientation_of(open_part(scans, (*places)[sample], space, config.channels_last()),
                            orientation);
  };
  const auto open = [=, classes = context.classes](Draw draw) {
    const Part scan = open_part(all[0], (*places)[draw.sample], space, config.channels_last());
    const Reorientation turn = reorientation_of(scan, orientation);
    Sample sample = {{"samples", turn.apply(scan.volume)}};
    for (const Series& series : std::span(all).subspan(1)) {
      auto [found, grid, is_vector] =
          open_part(series, (*places)[draw.sample], space, config.channels_last());
      const bool holds_labels = series.field == "labels";
      if (grid && scan.grid) found = alignment(*grid, *scan.grid, !holds_labels).apply(found);
      if (holds_labels) {
        require_same_space(found, scan.volume, draw.sample);
        found = config.binary_labels() ? with_binary_labels(found)
                                       : with_checked_labels(found, classes, draw.sample);
      }
      sample[series.field] = is_vector ? found : turn.apply(found);
    }
    return sample;
  };
  return {.size = size,
          .open = open,
          .classes = context.classes,
          .opens_quickly = !config.sample_axis(),
          .held_bytes =
              std::ssize(all[0].files) * std::ssize(all) * 512 + size * Index{sizeof(SamplePlace)},
          .orientation = orientation,
          .reorientation = reorientation};
}

Dataset readers::hdf5(const proto::Reader& reader, const ReaderContext& context) {
  const std::vector<Match> files = find_matches(
      reader.data_filedir(), required(reader.data_file_pattern(), "data_file_pattern"));
  const auto open = [=, classes = context.classes](Draw draw) {
    const auto load = [&](const std::string& key, std::string_view setting) {
      return open_hdf5(
          files[draw.sample].path, key, fmt::format("Name the array in {}.", setting),
          setting == "hdf5_key_labels" && classes > 0 ? Content::labels : Content::values);
    };
    const auto load_volume = [&](const std::string& key, std::string_view setting) {
      const Volume found = load(key, setting);
      return found.shape.size() == 3 ? rearranged(found, channels_first(found, 3, false)) : found;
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
