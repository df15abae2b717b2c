#include "lbann/model/weights.hpp"

#include <ranges>

#include "base/text.hpp"
#include "lbann/model/optimizers.hpp"

namespace tilewise {
namespace {

proto::Initializer default_initializer(const WeightsSlot& slot) {
  if (slot.initializer) return *slot.initializer;
  proto::Initializer initializer;
  if (slot.fans) {
    initializer.mutable_he_normal_initializer();
  } else {
    initializer.mutable_constant_initializer()->set_value(slot.fill);
  }
  return initializer;
}

proto::Weights created_spec(const std::string& name, const WeightsSlot& slot, NumberType numbers) {
  proto::Weights spec;
  spec.set_name(name);
  const proto::DataType complex =
      numbers.stored == DType::f64 ? proto::COMPLEX_DOUBLE : proto::COMPLEX_FLOAT;
  spec.set_datatype(numbers.is_complex ? complex : to_proto(numbers.arithmetic()));
  if (!slot.is_learned) spec.mutable_optimizer()->mutable_no_optimizer();
  return spec;
}

std::string place_of(const Experiment& experiment, const proto::Weights& spec) {
  return fmt::format("{}: weights '{}'", experiment.where(spec), spec.name());
}

Shape row_shape_of(const WeightsSlot& slot) {
  if (slot.is_by_columns) return drop_front(slot.shape);
  return slot.row_axes > 0 ? Shape(slot.shape.begin(), slot.shape.begin() + slot.row_axes)
                           : slot.shape;
}

Index width_of(const WeightsSlot& slot) {
  return entries(slot.shape) / entries(row_shape_of(slot));
}

Shape listed_shape_of(const WeightsSlot& slot) {
  return slot.row_axes > 0 || slot.is_by_columns
             ? Shape{entries(row_shape_of(slot)), width_of(slot)}
             : slot.shape;
}

void check_sharing(const Weights& weights, const WeightsSlot& slot, bool is_frozen) {
  const std::string& other = weights.layers.front();
  if (weights.size() != weights.parts() * entries(slot.shape) ||
      (weights.width != width_of(slot) && !weights.spec.row_major())) {
    reject(
        "it needs weights '{}' to be {}, but layer '{}' made them {}. Give each its own weights.",
        weights.name(), format_shape(listed_shape_of(slot)), other,
        format_shape(weights.listed_shape));
  }
  if (weights.is_frozen != is_frozen) {
    reject(
        "it shares weights '{}' with layer '{}', but only one is frozen. Freeze both or neither.",
        weights.name(), other);
  }
  if (weights.sparse_rate != slot.sparse_rate) {
    reject("it shares weights '{}' with layer '{}', but their sparse_sgd differs. Make it equal.",
           weights.name(), other);
  }
  if (weights.is_learned != slot.is_learned) {
    reject(
        "weights '{}', first used by layer '{}', would be both learned and a running statistic. "
        "Use separate weights.",
        weights.name(), other);
  }
}

}  // namespace

Weights::Cell Weights::cell_of(Index stored) const {
  const Index entry = stored / parts();
  return is_by_columns ? Cell{entry % height(), entry / height(), stored % parts()}
                       : Cell{entry / width, entry % width, stored % parts()};
}

Array Weights::as_matrix(const Array& stored) const {
  Array matrix({height(), width * parts()});
  for (Index i = 0; i < size(); ++i) {
    const auto [row, column, part] = cell_of(i);
    matrix.values[(row * width + column) * parts() + part] = stored.values[i];
  }
  return matrix;
}

WeightsTable::WeightsTable(const Experiment& experiment, Notices& notices)
    : experiment_(&experiment) {
  in_context(experiment.where(experiment.root.optimizer()),
             [&] { check_optimizer(experiment.root.optimizer()); });
  for (const proto::Weights& spec : experiment.root.model().weights()) {
    in_context(place_of(experiment, spec), [&] {
      require_plain_name(spec.name());
      note_idle_fields(spec, {"sharding_strategy"}, notices);
      check_optimizer(spec.optimizer());
      const auto [known, is_new] = declared_.emplace(spec.name(), &spec);
      if (!is_new) {
        reject("those at {} have the same name. Rename one.", experiment.where(*known->second));
      }
    });
  }
}

Weights WeightsTable::make(proto::Weights spec, std::string place, const WeightsSlot& slot,
                           bool is_frozen) const {
  if (!choice_of(spec.initializer())) *spec.mutable_initializer() = default_initializer(slot);
  proto::Optimizer chosen =
      with_defaults(spec.has_optimizer() ? spec.optimizer() : experiment_->root.optimizer());
  if (slot.sparse_rate) {
    chosen.Clear();
    chosen.mutable_sgd()->set_learn_rate(*slot.sparse_rate);
  }
  const bool is_trained =
      slot.is_learned && !is_frozen && choice_of(chosen) && !chosen.has_no_optimizer();
  const NumberType numbers = parse_type(spec.datatype());
  if (numbers.is_complex && !slot.is_learned)
    reject("the weights '{}' hold statistics. Give them a real datatype.", spec.name());
  return {.spec = std::move(spec),
          .place = std::move(place),
          .type = {numbers.arithmetic(), numbers.is_complex ? joined(slot.shape, {2}) : slot.shape},
          .listed_shape = listed_shape_of(slot),
          .width = width_of(slot),
          .fans = slot.fans,
          .optimizer = is_trained ? std::make_shared<const proto::Optimizer>(chosen) : nullptr,
          .is_frozen = is_frozen,
          .is_learned = slot.is_learned,
          .numbers = numbers,
          .row_shape = row_shape_of(slot),
          .is_by_columns = slot.is_by_columns,
          .sparse_rate = slot.sparse_rate};
}

const Weights& WeightsTable::use(const std::string& name, const WeightsSlot& slot,
                                 const WiredLayer& layer, NumberType numbers) {
  if (!is_within_limits(slot.shape)) {
    reject("its weights of shape {} pass the limit of 2^48 entries. Make the layer smaller.",
           format_shape(slot.shape));
  }
  const bool is_frozen = layer.is_frozen;
  std::string key = name;
  if (name.empty()) {
    // A generated name yields to declared ones, and to those of other layers.
    const auto is_taken = [&] {
      return declared_.contains(key) || (used_.contains(key) && used_[key].layers[0] != layer.name);
    };
    for (key = fmt::format("{}_{}", layer.name, slot.suffix); is_taken();) key += "_";
  } else if (!declared_.contains(name)) {
    const auto names = std::views::keys(declared_);
    reject(
        "there are no weights '{}'.{}", name,
        or_default(suggestion(name, {names.begin(), names.end()}), " Declare them in the model."));
  }
  if (used_.contains(key)) {
    check_sharing(used_[key], slot, is_frozen);
  } else if (name.empty()) {
    used_[key] = make(created_spec(key, slot, numbers), layer.place, slot, is_frozen);
  } else {
    used_[key] = make(*declared_[key], place_of(*experiment_, *declared_[key]), slot, is_frozen);
  }
  Weights& weights = used_[key];
  if (slot.zero_column) weights.zero_columns.insert(*slot.zero_column);
  if (!weights.fans) weights.fans = slot.fans;
  if (std::ranges::count(weights.layers, layer.name) == 0) weights.layers.push_back(layer.name);
  return weights;
}

void WeightsTable::require_known(const std::string& name) const {
  if (used_.contains(name) || declared_.contains(name)) return;
  const auto names = std::views::keys(used_);
  reject("there are no weights '{}'.{}", name,
         or_default(suggestion(name, {names.begin(), names.end()}), " Correct the name."));
}

std::vector<const Weights*> WeightsTable::trained() const {
  std::vector<const Weights*> found;
  for (const auto& [key, used] : used_) {
    if (used.optimizer) found.push_back(&used);
  }
  return found;
}

std::vector<const Weights*> WeightsTable::with_rates(const std::string& list) const {
  const Names names = words(list);
  for (const std::string& name : names) require_known(name);
  std::vector<const Weights*> chosen = trained();
  std::erase_if(chosen, [&](const Weights* one) {
    return !one->has_rate() || (!names.empty() && std::ranges::count(names, one->name()) == 0);
  });
  return chosen;
}

Names WeightsTable::unused() const {
  Names names;
  for (const auto& [name, spec] : declared_) {
    if (!used_.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace tilewise
