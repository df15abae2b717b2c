#include "commands/prediction_input.hpp"

#include "data/transforms/transform.hpp"
#include "lbann/model/roles.hpp"

namespace tilewise {

namespace {

/// A network that halves its sample more often than this is not padded for.
constexpr int max_halvings = 8;

std::string choose_layer(const Experiment& experiment, const std::string& wanted) {
  const Wiring wiring(experiment);
  std::string layer = prediction_or(wanted, experiment);
  std::set<std::string> others = fields_behind(wiring)[wiring.find(layer)];
  others.erase("samples");
  if (!others.empty())
    reject("layer '{}' needs the {}, which an input lacks. Name an earlier one with --layer.",
           layer, *others.begin());
  return layer;
}

Shape output_of(const Model& model, const Target& target) {
  return model.facts(target.layer).outputs[0].shape;
}

/// The reader's transforms, which now pad to `space` and crop nothing.
proto::Reader padding_to(proto::Reader reader, const Shape& space) {
  if (std::ranges::none_of(reader.transforms(), &proto::Transform::has_crop_or_pad))
    reader.add_transforms()->mutable_crop_or_pad();
  for (proto::Transform& transform : *reader.mutable_transforms()) {
    if (transform.has_crop_or_pad())
      transform.mutable_crop_or_pad()->mutable_size()->Assign(space.begin(), space.end());
  }
  return reader;
}

}  // namespace

TrainedModel::TrainedModel(const Checkpoint& stored, const Experiment& definition,
                           const Placement& where, const std::string& layer, bool picks_classes,
                           Notices& notices)
    : checkpoint(stored),
      experiment(definition),
      reader(experiment.root.data_reader().reader(0)),
      placement(where),
      fields(fields_of(checkpoint)),
      target{choose_layer(experiment, layer), picks_classes},
      model(experiment, fields, placement, notices, target) {
  const Shape output = output_of(model, target);
  is_dense = output.size() > 1 && drop_front(output) == drop_front(fields.at("samples"));
}

Shape TrainedModel::size_that_fits(const Shape& space) const {
  const Shape& usual = fields.at("samples");
  std::optional<std::string> first_fault;
  for (int halvings = 0; halvings <= max_halvings; ++halvings) {
    Shape padded = space;
    for (Index& extent : padded) extent = round_up(extent, Index{1} << halvings);
    try {
      if (drop_front(output_for(joined({usual[0]}, padded))) == padded) return padded;
    } catch (const InputError& error) {
      first_fault = first_fault.value_or(error.what());
    }
  }
  reject("the model was trained on {}, and cannot take {} even with padding: {}",
         format_shape(drop_front(usual)), format_shape(space),
         first_fault.value_or("its output has another size."));
}

Dataset TrainedModel::uncropped(const PredictionFile& input, Notices& notices) const {
  return dataset_of(input, padding_to(reader, drop_front(input.stack.shape, 2)), notices);
}

FieldShapes TrainedModel::fields_for(const Shape& sample) const {
  FieldShapes own = fields;
  own["samples"] = sample;
  return own;
}

Shape TrainedModel::output_for(const Shape& sample) const {
  Notices unseen;
  const Model resized(experiment, fields_for(sample), placement, unseen, target);
  for (const auto& [name, weights] : resized.weights().all()) {
    if (const Shape& stored = model.weights().all().at(name).type.shape;
        weights.type.shape != stored) {
      reject("layer '{}' would need weights of {}, but was trained with {}. Give it samples of {}.",
             weights.layers[0], format_shape(weights.type.shape), format_shape(stored),
             format_shape(fields.at("samples")));
    }
  }
  return output_of(resized, target);
}

PredictionInput::PredictionInput(const TrainedModel& trained, const PredictionFile& input,
                                 Notices& notices) {
  const auto open = [&](const proto::Reader& reader) {
    dataset = std::make_shared<const Dataset>(dataset_of(input, reader, notices));
    return dataset->fields.at("samples").shape;
  };
  const Shape as_in_training = open(trained.reader);
  const bool crops =
      std::ranges::any_of(trained.reader.transforms(), &proto::Transform::has_crop_or_pad);
  const Shape space =
      crops && trained.is_dense ? drop_front(input.stack.shape, 2) : drop_front(as_in_training);
  Shape padded = drop_front(as_in_training);
  in_context(input.stack.name, [&] {
    if (trained.is_dense) {
      std::ranges::transform(padded, space, padded.begin(), std::ranges::max);
      padded = trained.size_that_fits(padded);
      open(padding_to(trained.reader, padded));
    }
    wanted =
        whole_box(joined({dataset->size}, trained.output_for(joined({as_in_training[0]}, padded))));
  });
  if (trained.target.picks_classes) wanted[1] = {0, 1};
  if (!trained.is_dense || padded == space) return;
  notices.add("inputs of {} are padded to {}, and their predictions are cut back",
              format_shape(space), format_shape(padded));
  for (int axis = 0; axis < count_of(space); ++axis)
    wanted[2 + axis] = centred_frame(padded[axis], space[axis]);
}

}  // namespace tilewise
