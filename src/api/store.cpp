#include "api/store.hpp"

#include "api/arrays.hpp"

namespace tilewise {

Volume Store::Part::as_volume(const std::string& name) const {
  return volume_in_memory(name, box.empty() ? Shape{1} : shape_of(box), encoding_of(type.dtype),
                          {nullptr, entries});
}

Index Store::bytes() const {
  Index total = 0;
  for (const auto& [name, part] : parts_) total += std::ssize(part.entries);
  return total;
}

void Store::take_from(const Learner& learner) {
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
  epochs_ = learner.standing.epochs;
  passes_ = learner.standing.pass + (learner.standing.place > 0 ? 1 : 0);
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
  epochs_ = state.at("epoch");
  passes_ = state.value("/standing/pass"_json_pointer, epochs_) + (state.at("batch") > 0 ? 1 : 0);
}

void Store::forget_optimizer() {
  std::erase_if(parts_, [](const auto& entry) { return owner_of(entry.first) != entry.first; });
}

Tensor Store::whole(const std::string& name, Communicator& ranks) const {
  const Part& part = parts_.at(name);
  Mosaic mosaic(part.type.dtype, part.type.shape);
  if (!part.entries.empty()) mosaic.put(part.as_volume(name), part.box);
  return std::move(mosaic).finish(ranks);
}

void Store::give_to(Learner& learner) const {
  const Variables& variables = learner.runtime.variables;
  Communicator& ranks = learner.runtime.communicator;
  for (const std::string& name : variables.names()) {
    const Shape& shape = variables.shape(name);
    if (!has(name) || is_hyperparameter(name, shape)) continue;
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
  learner.standing = {
      .epochs = epochs_, .pass = passes_, .round_step = step, .round_epoch = epochs_};
}

Snapshot Store::snapshot() const {
  Snapshot snapshot{
      step, "", {{"epoch", epochs_}, {"batch", 0}, {"standing", {{"pass", passes_}}}}};
  for (const auto& entry : parts_) {
    const Part& part = entry.second;
    snapshot.arrays.push_back(
        {entry.first, part.type.dtype, part.type.shape, [&part](const SharedArray::Use& use) {
           if (!part.entries.empty()) use(part.box, part.entries.data());
         }});
  }
  return snapshot;
}

}  // namespace tilewise
