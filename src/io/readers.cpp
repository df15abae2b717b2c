#include "io/readers.hpp"

#include <cmath>
#include <filesystem>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "io/idx.hpp"
#include "io/numpy.hpp"

namespace tilewise {
namespace {

std::string required(const std::string& value, std::string_view field) {
  if (value.empty()) reject("it has no {}. Set it to a file.", field);
  return value;
}

Index count_samples(const StoredArray& array) {
  if (array.shape().empty() || entries(array.shape()) == 0) {
    reject("{} has the shape {}, and so no samples. Put them along its first axis.", array.name(),
           format_shape(array.shape()));
  }
  return array.shape()[0];
}

Index row_size(const StoredArray& array) { return entries(drop_front(array.shape())); }

Field whole_samples(const StoredArray& array) {
  return array_field(array, array.shape().size() > 1 ? drop_front(array.shape()) : Shape{1});
}

void require_count(const StoredArray& array, const StoredArray& samples) {
  if (count_samples(array) != count_samples(samples)) {
    reject("{} has {} samples, but {} has {}. Give both the same number.", array.name(),
           count_samples(array), samples.name(), count_samples(samples));
  }
}

/// The labels in the last entry of each row. If the number of `classes` is 0, they must use each
/// of 0 to their greatest.
Field label_field(const StoredArray& array, Index classes) {
  const Index limit = classes > 0 ? classes : max_entries;
  const Index row = row_size(array);
  std::vector<Index> labels(count_samples(array));
  for (Index sample = 0; sample < std::ssize(labels); ++sample) {
    const double label = array.at(sample * row + row - 1);
    if (!(0 <= label && label < static_cast<double>(limit) && label == std::floor(label))) {
      reject("sample {} of {} has the label {}. Use whole numbers from 0{}.", sample, array.name(),
             label, classes > 0 ? fmt::format(" to {}, or raise num_labels", classes - 1) : "");
    }
    labels[sample] = static_cast<Index>(label);
  }
  if (classes == 0) {
    for (const Index label : std::set(labels.begin(), labels.end())) {
      if (label != classes++) {
        reject(
            "no sample of {} has the label {}, though some have {}. Number the classes from 0 "
            "without gaps, or set num_labels.",
            array.name(), classes - 1, label);
      }
    }
  }
  return one_hot_field(classes,
                       [labels = std::move(labels)](Draw draw) { return labels[draw.sample]; });
}

Dataset mnist(const proto::Reader& reader, const ReaderContext& context) {
  const std::filesystem::path folder = reader.data_filedir();
  const StoredArray images =
      load_idx(folder / required(reader.data_filename(), "data_filename"), 3);
  const StoredArray labels =
      load_idx(folder / required(reader.label_filename(), "label_filename"), 1);
  require_count(labels, images);
  return {count_samples(images),
          {{"samples", array_field(images, joined({1}, drop_front(images.shape())))},
           {"labels", label_field(labels, or_default<Index>(context.classes, 10))}}};
}

Dataset numpy(const proto::Reader& reader, const ReaderContext& context) {
  if (!reader.disable_labels() && !reader.disable_responses()) {
    reject(
        "the last column cannot be both label and response. Set disable_labels, "
        "disable_responses or both.");
  }
  const StoredArray array = open_npy(required(reader.data_filename(), "data_filename"));
  const Index size = count_samples(array);
  if (reader.disable_labels() && reader.disable_responses()) {
    return {size, {{"samples", whole_samples(array)}}};
  }
  const Index features = row_size(array) - 1;
  if (features == 0) {
    reject(
        "{} has one column, so none is left for the samples. Set disable_labels and "
        "disable_responses.",
        array.name());
  }
  Dataset dataset{size, {{"samples", array_field(array, {features})}}};
  if (reader.disable_labels()) {
    dataset.fields["responses"] = array_field(array, {1}, features);
  } else {
    dataset.fields["labels"] = label_field(array, context.classes);
  }
  return dataset;
}

Dataset numpy_npz(const proto::Reader& reader, const ReaderContext& context) {
  const std::string path = required(reader.data_filename(), "data_filename");
  const StoredArray data = load_npz(path, "data", "Save the samples under that key.");
  Dataset dataset{count_samples(data), {{"samples", whole_samples(data)}}};
  if (data.encoding().kind == 'i' && data.encoding().size == 2) {
    if (reader.scaling_factor_int16() == 0) {
      reject(
          "{} holds int16, which is multiplied by scaling_factor_int16. Set that, to 1 for none.",
          data.name());
    }
    dataset.fields["samples"] = scaled(dataset.fields["samples"], reader.scaling_factor_int16());
  } else {
    note_idle_fields(reader, {"scaling_factor_int16"}, context.notices);
  }
  if (!reader.disable_labels()) {
    const StoredArray labels = load_npz(path, "labels", "Add it, or set disable_labels.");
    require_count(labels, data);
    if (row_size(labels) != 1) {
      reject("{} has the shape {}. Give one class number per sample, or store it as 'responses'.",
             labels.name(), format_shape(labels.shape()));
    }
    dataset.fields["labels"] = label_field(labels, context.classes);
  }
  if (!reader.disable_responses()) {
    const StoredArray responses = load_npz(path, "responses", "Add it, or set disable_responses.");
    require_count(responses, data);
    dataset.fields["responses"] = array_field(responses, {row_size(responses)});
  }
  return dataset;
}

Shape parse_dimensions(const std::string& text, std::string_view field) {
  Shape shape;
  for (const std::string& word : words(text)) shape.push_back(parse_integer(word).value_or(0));
  if (shape.empty() || std::ranges::min(shape) < 1 || !is_within_limits(shape)) {
    reject(
        "{} is \"{}\". Give positive extents between spaces, such as \"3 32 32\", with at most "
        "2^48 "
        "entries in all.",
        field, text);
  }
  return shape;
}

Field noise_field(const Shape& shape, RandomStream stream) {
  return {shape, [stream](Draw draw, Index first, Entries target) {
            const RandomStream sample{stream.bits(draw.pass, draw.sample)};
            std::visit(
                [&](auto span) {
                  sample.fill(Variate::normal, 0, first, std::ssize(span), span.data());
                },
                target);
          }};
}

Dataset synthetic(const proto::Reader& reader, const ReaderContext& context) {
  if (reader.num_samples() < 1) reject("num_samples is {}. Use 1 or more.", reader.num_samples());
  const Shape shape = parse_dimensions(reader.synth_dimensions(), "synth_dimensions");
  Dataset dataset{reader.num_samples(),
                  {{"samples", noise_field(shape, context.stream.named("samples"))}}};
  if (const Index classes = reader.num_labels(); classes > 0) {
    dataset.fields["labels"] =
        one_hot_field(classes, [classes, stream = context.stream.named("labels")](Draw draw) {
          return static_cast<Index>(stream.bits(draw.pass, draw.sample) % classes);
        });
  }
  if (!reader.synth_response_dimensions().empty()) {
    const Shape response =
        parse_dimensions(reader.synth_response_dimensions(), "synth_response_dimensions");
    dataset.fields["responses"] =
        noise_field({entries(response)}, context.stream.named("responses"));
  }
  return dataset;
}

struct ReaderKind {
  Dataset (*open)(const proto::Reader&, const ReaderContext&);
  /// The fields that it reads, besides those that all readers do.
  Names fields;
};

const ReaderKind& reader_kind(const std::string& name) {
  static const std::map<std::string, ReaderKind> kinds = {
      {"mnist", {mnist, {"data_filedir", "data_filename", "label_filename"}}},
      {"numpy", {numpy, {"data_filename", "disable_labels", "disable_responses"}}},
      {"numpy_npz",
       {numpy_npz,
        {"data_filename", "disable_labels", "disable_responses", "scaling_factor_int16"}}},
      {"synthetic", {synthetic, {"num_samples", "synth_dimensions", "synth_response_dimensions"}}},
  };
  if (!kinds.contains(name)) {
    refuse(fmt::format("the reader '{}'", name),
           fmt::format("Use one of {}.", fmt::join(std::views::keys(kinds), ", ")));
  }
  return kinds.at(name);
}

}  // namespace

Dataset open_dataset(const proto::Reader& reader, const ReaderContext& context) {
  const ReaderKind& kind = reader_kind(reader.name());
  const Names used = joined(kind.fields, {"name", "role", "shuffle", "validation_fraction",
                                          "tournament_fraction", "absolute_sample_count", "first_n",
                                          "fraction_of_data_to_use", "num_labels", "transforms"});
  refuse_fields(reader, {"gan_labelling", "sample_list"});
  for (const std::string& field : set_fields(reader)) {
    if (std::ranges::count(used, field) == 0) {
      context.notices.add("{} has no effect on the {} reader", field, reader.name());
    }
  }
  if (reader.num_labels() < 0)
    reject("num_labels is {}. Use the number of classes.", reader.num_labels());
  Dataset dataset = kind.open(
      reader,
      {context.stream, or_default<Index>(reader.num_labels(), context.classes), context.notices});
  for (const proto::Transform& transform : reader.transforms()) {
    if (!transform.has_scale())
      refuse(fmt::format("the transform '{}'", choice_of(transform).name));
    dataset.fields["samples"] = scaled(dataset.fields["samples"], transform.scale().scale());
  }
  return dataset;
}

}  // namespace tilewise
