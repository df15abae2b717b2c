#include "api/host_variables.hpp"

#include "api/arrays.hpp"
#include "geometry/box_copy.hpp"
#include "lbann/checkpoint_policy.hpp"
#include "lbann/initializers.hpp"
#include "lbann/model_state.hpp"
#include "train/checkpointing/snapshot.hpp"
#include "transforms/optimizers.hpp"

namespace tilewise {
namespace {

Memory host_memory(Index bytes) {
  const auto owner = std::make_shared<std::vector<std::byte>>(bytes);
  return {owner, owner->data()};
}

}  // namespace

Volume HostVariables::Part::as_volume(const std::string& name) const {
  return volume_in_memory(name, box.empty() ? Shape{1} : shape_of(box), encoding_of(type.dtype),
                          {nullptr, entries});
}

SharedArray HostVariables::Part::as_shared(const std::string& name) const {
  return {name, type.dtype, type.shape, [this](const SharedArray::Use& use) {
            if (!entries.empty()) use(box, entries.data());
          }};
}

Index HostVariables::bytes() const {
  Index total = 0;
  for (const auto& [name, part] : parts_) total += part.bytes;
  return total;
}

void HostVariables::take(Variables& variables, const std::string& name) {
  const Variables::Shard shard = variables.borrow(name);
  Part part{shard.type};
  if (shard.device == Device::cpu) {
    part.memory = shard.memory;
    part.bytes = variables.bytes_of(shard);
    part.sharding = shard.sharding;
  }
  variables.lend(name, [&](const Box& box, const std::byte* data) {
    if (!part.memory) {
      part.bytes = volume(box) * size_of(part.type.dtype);
      part.memory = host_memory(part.bytes);
      std::copy_n(data, part.bytes, part.memory.get());
    }
    part.box = box;
    part.entries = {part.memory.get(), static_cast<std::size_t>(part.bytes)};
  });
  parts_[name] = std::move(part);
}

HostVariables HostVariables::for_rank(int rank) const {
  HostVariables own = *this;
  for (auto& [name, part] : own.parts_) {
    part.sharding.reset();
    if (rank > 0) part = {part.type};
  }
  return own;
}

HostVariables HostVariables::joined_from(const std::vector<HostVariables>& ranks) {
  HostVariables all = ranks[0].for_rank(0);
  for (auto& [name, part] : all.parts_) {
    const Index size = size_of(part.type.dtype);
    const Index bytes = entries(part.type.shape) * size;
    if (std::ssize(part.entries) == bytes) continue;
    const Memory memory = host_memory(bytes);
    for (const HostVariables& rank : ranks) {
      const Part& shard = rank.parts_.at(name);
      if (!shard.entries.empty())
        copy_to_box(memory.get(), part.type.shape, shard.box, size, shard.entries.data());
    }
    part = {part.type, whole_box(part.type.shape),
            std::span(memory.get(), static_cast<std::size_t>(bytes)), memory, bytes};
  }
  return all;
}

Shards HostVariables::shards() const {
  Shards all;
  for (const auto& [name, part] : parts_) {
    // `give_to` decides which hyperparameters carry over.
    if (part.sharding && !part.type.shape.empty())
      all[name] = {part.type, *part.sharding, Device::cpu, part.memory, true};
  }
  return all;
}

void HostVariables::take_from(const StepRunner& runner, const Callbacks& callbacks) {
  forget_optimizer();
  Variables& variables = runner.runtime.variables;
  for (const std::string& name : variables.names()) {
    if (!name.ends_with(gradient_suffix)) take(variables, name);
  }
  step = runner.state.step;
  state_ = runner.state;
  samples_ = runner.data.samplers.at(Mode::train).size();
  const proto::LbannPB& experiment = runner.model.experiment().root;
  reader = training_reader(experiment, runner.data.orientation);
  schedule_ = schedule_of(experiment);
  for (const auto& callback : callbacks) {
    if (callback->is_schedule()) callback->save(callback_states_);
  }
}

void HostVariables::take_slab(const std::string& name, const Type& type, int rank, int ranks,
                              const std::function<void(const Box&, Entries)>& read) {
  Part part{type, whole_box(type.shape.empty() ? Shape{1} : type.shape)};
  part.box[0] = rank < ranks ? even_piece(part.box[0].size(), ranks, rank) : Interval();
  part.bytes = volume(part.box) * size_of(type.dtype);
  part.memory = host_memory(part.bytes);
  part.entries = {part.memory.get(), static_cast<std::size_t>(part.bytes)};
  with_type(type.dtype, [&]<class T>() {
    const std::span target(reinterpret_cast<T*>(part.memory.get()), volume(part.box));
    if (!target.empty()) read(part.box, target);
  });
  part.box.resize(type.shape.size());
  parts_[name] = std::move(part);
}

void HostVariables::set(const std::string& name, const Type& type, const Volume& values, int rank) {
  take_slab(name, type, rank, 1, std::bind_front(read_reshaped, values, values.shape));
}

void HostVariables::fill(const std::string& name, const Type& type, const EntrySource& source,
                         Communicator& ranks) {
  take_slab(name, type, ranks.rank(), ranks.size(), [&](const Box& box, Entries target) {
    std::vector<double> values(volume(box));
    source(box[0].begin * (volume(box) / box[0].size()), values);
    std::visit([&](auto span) { std::ranges::copy(values, span.begin()); }, target);
  });
}

void HostVariables::take_from(const Checkpoint& checkpoint, Communicator& ranks) {
  parts_.clear();
  for (const std::string& name : checkpoint.names()) {
    const Volume stored = checkpoint.open(name);
    const auto [dtype, shape] = checkpoint.type_of(name);
    take_slab(name, {dtype, shape}, ranks.rank(), ranks.size(),
              std::bind_front(read_reshaped, stored, stored.shape));
  }
  const Json& state = checkpoint.state();
  step = checkpoint.step();
  state_ = {.epochs = state.at("epoch")};
  const Json stored = state.value("standing", Json::object());
  const bool has_place = stored.contains("place");
  state_.pass = stored.value("pass", state_.epochs) + (!has_place && state.at("batch") > 0 ? 1 : 0);
  state_.place = stored.value("place", Index{0});
  state_.round_step = stored.value("round_step", Index{0});
  state_.round_epoch = stored.value("round_epoch", Index{0});
  samples_ = state.value("/data/samples/train"_json_pointer, Index{0});
  reader = training_reader(checkpoint);
  Experiment experiment;
  load_experiment(checkpoint, experiment);
  // A saved model's experiment is not that of its training.
  schedule_ = state.contains("passes") ? schedule_of(experiment.root) : state.value("schedule", "");
  callback_states_ = state.value("callbacks", Json::object());
}

void HostVariables::forget_optimizer() {
  std::erase_if(parts_, [](const auto& entry) { return owner_of(entry.first) != entry.first; });
  schedule_.clear();
  callback_states_ = Json::object();
}

void HostVariables::complete(Snapshot& snapshot) const {
  for (const auto& [name, part] : parts_) {
    if (owner_of(name) == name &&
        std::ranges::count(snapshot.arrays, name, &SharedArray::name) == 0)
      snapshot.arrays.push_back(part.as_shared(name));
  }
}

void HostVariables::require_weights_of(const Model& model) const {
  for (const auto& [name, weights] : model.weights().all()) {
    if (step > 0 && !has(name) && needs_training(weights))
      reject(
          "layer '{}' needs the weights '{}', which training has not made. Give layers and weights "
          "the names that they were trained with.",
          weights.layers[0], name);
  }
}

TrainingState HostVariables::state_for(const StepRunner& runner, bool continues_schedules) const {
  TrainingState next{.step = step,
                     .epochs = state_.epochs,
                     .pass = state_.pass,
                     .place = state_.place,
                     .round_step = continues_schedules ? state_.round_step : step,
                     .round_epoch = continues_schedules ? state_.round_epoch : state_.epochs,
                     .first_step = step,
                     .first_epoch = state_.epochs};
  // An epoch is a whole pass, but steps continue where the last ones ended.
  const auto& samplers = runner.data.samplers;
  const bool goes_on = model_of(runner).algorithm().limits.epochs == Limits::none &&
                       samplers.contains(Mode::train) &&
                       samplers.at(Mode::train).size() == samples_;
  if (next.place > 0 && !goes_on) {
    ++next.pass;
    next.place = 0;
  }
  return next;
}

Tensor HostVariables::whole(const std::string& name, Communicator& ranks) const {
  const Part& part = parts_.at(name);
  TensorAssembler assembler(part.type.dtype, part.type.shape);
  if (!part.entries.empty()) assembler.put(part.as_volume(name), part.box);
  return std::move(assembler).finish(ranks);
}

void HostVariables::give_to(StepRunner& runner, const Callbacks& callbacks) {
  const Model& model = model_of(runner);
  // Each round between tournaments starts its schedules again.
  const bool continues = !schedule_.empty() && !model.algorithm().ltfb &&
                         schedule_ == schedule_of(model.experiment().root);
  Variables& variables = runner.runtime.variables;
  Communicator& ranks = runner.runtime.communicator;
  for (const std::string& name : variables.names()) {
    const Shape& shape = variables.shape(name);
    const bool is_scheduled = continues && model.weights().all().contains(owner_of(name));
    if (!has(name) || variables.was_offered(name) ||
        (is_hyperparameter(name, shape) && !is_scheduled))
      continue;
    const Part& part = parts_.at(name);
    if (entries(part.type.shape) != entries(shape))
      reject("'{}' has the shape {}, but this model needs {}.", name, format_shape(part.type.shape),
             format_shape(shape));
    if (ranks.size() == 1) {
      load_variable(variables, name, part.as_volume(name));
    } else {
      const Tensor gathered = whole(name, ranks);
      load_variable(variables, name,
                    Part{part.type, whole_box(part.type.shape), gathered.bytes}.as_volume(name));
    }
    // The next call finds it sharded as this one needed.
    if (!shape.empty() && part.type == variables.type(name) && runner.runtime.gpu == nullptr)
      take(variables, name);
  }
  runner.state = state_for(runner, continues);
  for (const auto& callback : callbacks) {
    if (continues && callback->is_schedule()) callback->restore(callback_states_);
  }
}

Snapshot HostVariables::snapshot() const {
  Snapshot snapshot{step,
                    "",
                    {{"epoch", state_.epochs},
                     {"batch", 0},
                     {"standing",
                      {{"pass", state_.pass},
                       {"place", state_.place},
                       {"round_step", state_.round_step},
                       {"round_epoch", state_.round_epoch}}},
                     {"data", {{"samples", {{"train", samples_}}}}},
                     {"schedule", schedule_},
                     {"callbacks", callback_states_}}};
  if (!reader.name().empty()) snapshot.state["reader"] = reader_as_text();
  for (const auto& [name, part] : parts_) snapshot.arrays.push_back(part.as_shared(name));
  return snapshot;
}

std::string HostVariables::reader_as_text() const {
  proto::LbannPB holder;
  if (!reader.name().empty()) *holder.mutable_data_reader()->add_reader() = reader;
  return as_text(holder);
}

}  // namespace tilewise
