#include <filesystem>

#include "base/text.hpp"
#include "data/readers/reader.hpp"
#include "io/formats/idx.hpp"
#include "io/formats/numpy.hpp"

namespace tilewise::readers {
namespace {

Index count_samples(const StoredArray& array) {
  if (array.shape().empty() || entries(array.shape()) == 0) {
    reject("{} has the shape {}, and so no samples. Put them along its first axis.", array.name(),
           format_shape(array.shape()));
  }
  return array.shape()[0];
}

std::string data_path(const proto::Reader& reader) {
  return std::filesystem::path(reader.data_filedir()) /
         required(reader.data_filename(), "data_filename");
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

/// The labels in the last entry of each row.
Field last_entry_labels(const StoredArray& array, Index classes) {
  const Index row = row_size(array);
  std::vector<double> labels(count_samples(array));
  for (Index sample = 0; sample < std::ssize(labels); ++sample)
    labels[sample] = array.at(sample * row + row - 1);
  return label_field(labels, classes, array.name());
}

Shape parse_dimensions(const std::string& text, std::string_view field) {
  Shape shape;
  for (const std::string& word : words(text)) shape.push_back(parse_integer(word).value_or(0));
  if (shape.empty() || std::ranges::min(shape) < 1 || !is_within_limits(shape)) {
    reject(
        "{} is \"{}\". Give positive extents between spaces, such as \"3 32 32\", with at most "
        "2^48 entries in all.",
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

}  // namespace

Dataset mnist(const proto::Reader& reader, const ReaderContext& context) {
  const std::filesystem::path folder = reader.data_filedir();
  const StoredArray images = load_idx(data_path(reader), 3);
  const StoredArray labels =
      load_idx(folder / required(reader.label_filename(), "label_filename"), 1);
  require_count(labels, images);
  return {count_samples(images),
          {{"samples", array_field(images, joined({1}, drop_front(images.shape())))},
           {"labels", last_entry_labels(labels, or_default<Index>(context.classes, 10))}}};
}

Dataset numpy(const proto::Reader& reader, const ReaderContext& context) {
  if (!reader.disable_labels() && !reader.disable_responses()) {
    reject(
        "the last column cannot be both label and response. Set disable_labels, "
        "disable_responses or both.");
  }
  const StoredArray array = open_npy(data_path(reader));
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
    dataset.fields["labels"] = last_entry_labels(array, context.classes);
  }
  return dataset;
}

Dataset numpy_npz(const proto::Reader& reader, const ReaderContext& context) {
  const std::string path = data_path(reader);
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
    dataset.fields["labels"] = last_entry_labels(labels, context.classes);
  }
  if (!reader.disable_responses()) {
    const StoredArray responses = load_npz(path, "responses", "Add it, or set disable_responses.");
    require_count(responses, data);
    dataset.fields["responses"] = array_field(responses, {row_size(responses)});
  }
  return dataset;
}

Dataset synthetic(const proto::Reader& reader, const ReaderContext& context) {
  if (reader.num_samples() < 1) reject("num_samples is {}. Use 1 or more.", reader.num_samples());
  const Shape shape = parse_dimensions(reader.synth_dimensions(), "synth_dimensions");
  Dataset dataset{reader.num_samples(),
                  {{"samples", noise_field(shape, context.stream.named("samples"))}}};
  dataset.is_stable = false;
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

}  // namespace tilewise::readers
