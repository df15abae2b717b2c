#include "api/store.hpp"

#include "api/arrays.hpp"
#include "train/checkpoint_policy.hpp"
#include "train/initializers.hpp"
#include "train/snapshot.hpp"

namespace tilewise {

Volume Store::Part::as_volume(const std::string& name) const {
  return volume_in_memory(name, box.empty() ? Shape{1} : shape_of(box), encoding_of(type.dtype),
                          {nullptr, entries});
}

SharedArray Store::Part::as_shared(const std::string& name) const {
  return {name, type.dtype, type.shape, [this](const SharedArray::Use& use) {
            if (!entries.empty()) use(box, entries.data());
          }};
}

Index Store::bytes() const {
  Index total = 0;
  for (const auto& [name, part] : parts_) total += std::ssize(part.entries);
  return total;
}

void Store::take_from(const Learner& learner, const Callbacks& callbacks) {
  forget_optimizer();
  const Variables& variables = learner.runtime.variables;
  for (const std::string& name : variables.names()) {
    if (name.ends_with(gradient_suffix)) continue;
    Part& part = parts_[name] = {variables.type(name)};
    variables.lend(name, [&](const Box& box, const std::byte* data) {
      part.box = box;
      part.entries.assign(data, data + volume(box) * size_of(part.type.dtype));
    });
  }
  step = learner.step;
  standing_ = learner.standing;
  samples_ = learner.data.samplers.at(Mode::train).size();
  const proto::LbannPB& experiment = learner.model.experiment().root;
  reader = training_reader(experiment, learner.data.orientation);
  schedule_ = schedule_of(experiment);
  for (const auto& callback : callbacks) {
    if (callback->is_schedule()) callback->save(callback_states_);
  }
}

void Store::take_slab(const std::string& name, const Type& type, int rank, int ranks,
                      const std::function<void(const Box&, Entries)>& read) {
  Part part{type, whole_box(type.shape.empty() ? Shape{1} : type.shape)};
  part.box[0] = rank < ranks ? even_piece(part.box[0].size(), ranks, rank) : Interval();
  part.entries.resize(volume(part.box) * size_of(type.dtype));
  with_type(type.dtype, [&]<class T>() {
    const std::span target(reinterpret_cast<T*>(part.entries.data()), volume(part.box));
    if (!target.empty()) read(part.box, target);
  });
  part.box.resize(type.shape.size());
  parts_[name] = std::move(part);
}

void Store::set(const std::string& name, const Type& type, const Volume& values, int rank) {
  take_slab(name, type, rank, 1, std::bind_front(read_reshaped, values, values.shape));
}

void Store::fill(const std::string& name, const Type& type, const EntrySource& source,
                 Communicator& ranks) {
  take_slab(name, type, ranks.rank(), ranks.size(), [&](const Box& box, Entries target) {
    std::vector<double> values(volume(box));
    source(box[0].begin * (volume(box) / box[0].size()), values);
    std::visit([&](auto span) { std::ranges::copy(values, span.begin()); }, target);
  });
}

void Store::take_from(const Checkpoint& checkpoint, Communicator& ranks) {
  parts_.clear();
  for (const std::string& name : checkpoint.names()) {
    const Volume stored = checkpoint.open(name);
    const auto [dtype, shape] = checkpoint.type_of(name);
    take_slab(name, {dtype, shape}, ranks.rank(), ranks.size(),
              std::bind_front(read_reshaped, stored, stored.shape));
  }
  const Json& state = checkpoint.state();
  step = checkpoint.step();
  standing_ = {.epochs = state.at("epoch")};
  const Json stored = state.value("standing", Json::object());
  const bool has_place = stored.contains("place");
  standing_.pass =
      stored.value("pass", standing_.epochs) + (!has_place && state.at("batch") > 0 ? 1 : 0);
  standing_.place = stored.value("place", Index{0});
  standing_.round_step = stored.value("round_step", Index{0});
  standing_.round_epoch = stored.value("round_epoch", Index{0});
  samples_ = state.value("/data/samples/train"_json_pointer, Index{0});
  reader = training_reader(checkpoint);
  Experiment experiment;
  load_experiment(checkpoint, experiment);
  // A saved model's experiment is not that of its training.
  schedule_ = state.contains("passes") ? schedule_of(experiment.root) : state.value("schedule", "");
  callback_states_ = state.value("callbacks", Json::object());
}

void Store::forget_optimizer() {
  std::erase_if(parts_, [](const auto& entry) { return owner_of(entry.first) != entry.first; });
  schedule_.clear();
  callback_states_ = Json::object();
}

void Store::complete(Snapshot& snapshot) const {
  for (const auto& [name, part] : parts_) {
    if (owner_of(name) == name &&
        std::ranges::count(snapshot.arrays, name, &SharedArray::name) == 0)
      snapshot.arrays.push_back(part.as_shared(name));
  }
}

void Store::require_weights_of(const Model& model) const {
  for (const auto& [name, weights] : model.weights().all()) {
    if (step > 0 && !has(name) && needs_training(weights))
      reject(
          "layer '{}' needs the weights '{}', which training has not made. Give layers and weights "
          "the names that they were trained with.",
          weights.layers[0], name);
  }
}

Standing Store::standing_for(const Learner& learner, bool continues_schedules) const {
  Standing next{.epochs = standing_.epochs,
                .pass = standing_.pass,
                .place = standing_.place,
                .round_step = continues_schedules ? standing_.round_step : step,
                .round_epoch = continues_schedules ? standing_.round_epoch : standing_.epochs,
                .first_step = step,
                .first_epoch = standing_.epochs};
  // An epoch is a whole pass, but steps go on where the last ones ended.
  const auto& samplers = learner.data.samplers;
  const bool goes_on = learner.model.algorithm().limits.epochs == Limits::none &&
                       samplers.contains(Mode::train) &&
                       samplers.at(Mode::train).size() == samples_;
  if (next.place > 0 && !goes_on) {
    ++next.pass;
    next.place = 0;
  }
  return next;
}

Tensor Store::whole(const std::string& name, Communicator& ranks) const {
  const Part& part = parts_.at(name);
  Mosaic mosaic(part.type.dtype, part.type.shape);
  if (!part.entries.empty()) mosaic.put(part.as_volume(name), part.box);
  return std::move(mosaic).finish(ranks);
}

void Store::give_to(Learner& learner, const Callbacks& callbacks) const {
  const Model& model = learner.model;
  // Each round between tournaments starts its schedules again.
  const bool continues = !schedule_.empty() && !model.algorithm().ltfb &&
                         schedule_ == schedule_of(model.experiment().root);
  const Variables& variables = learner.runtime.variables;
  Communicator& ranks = learner.runtime.communicator;
  for (const std::string& name : variables.names()) {
    const Shape& shape = variables.shape(name);
    const bool is_scheduled = continues && model.weights().all().contains(owner_of(name));
    if (!has(name) || (is_hyperparameter(name, shape) && !is_scheduled)) continue;
    const Part& part = parts_.at(name);
    if (entries(part.type.shape) != entries(shape))
      reject("'{}' has the shape {}, but this model needs {}.", name, format_shape(part.type.shape),
             format_shape(shape));
    if (ranks.size() == 1) {
      learner.load(name, part.as_volume(name));
      continue;
    }
    const Part all{part.type, whole_box(part.type.shape), whole(name, ranks).bytes};
    learner.load(name, all.as_volume(name));
  }
  learner.step = step;
  learner.standing = standing_for(learner, continues);
  for (const auto& callback : callbacks) {
    if (continues && callback->is_schedule()) callback->restore(callback_states_);
  }
}

Snapshot Store::snapshot() const {
  Snapshot snapshot{step,
                    "",
                    {{"epoch", standing_.epochs},
                     {"batch", 0},
                     {"standing",
                      {{"pass", standing_.pass},
                       {"place", standing_.place},
                       {"round_step", standing_.round_step},
                       {"round_epoch", standing_.round_epoch}}},
                     {"data", {{"samples", {{"train", samples_}}}}},
                     {"schedule", schedule_},
                     {"callbacks", callback_states_}}};
  if (!reader.name().empty()) snapshot.state["reader"] = reader_as_text();
  for (const auto& [name, part] : parts_) snapshot.arrays.push_back(part.as_shared(name));
  return snapshot;
}

std::string Store::reader_as_text() const {
  proto::LbannPB holder;
  if (!reader.name().empty()) *holder.mutable_data_reader()->add_reader() = reader;
  return as_text(holder);
}

}  // namespace tilewise
