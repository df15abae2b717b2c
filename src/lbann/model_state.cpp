#include "lbann/model_state.hpp"

#include <cstring>
#include "train/checkpointing/snapshot.hpp"
#include "transforms/optimizers.hpp"

namespace tilewise {
namespace {

/// An optimizer's hyperparameters are variables, so the graph depends only on which of them are 0.
void mask_hyperparameters(proto::Optimizer& optimizer) {
  if (!choice_of(optimizer)) return;
  ProtoMessage& config = *proto::Optimizer::GetReflection()->MutableMessage(
      &optimizer, proto::Optimizer::descriptor()->FindFieldByName(choice_of(optimizer).name));
  for (const std::string& name : set_fields(config)) {
    const auto* field = config.GetDescriptor()->FindFieldByName(name);
    if (name != "nesterov") config.GetReflection()->SetDouble(&config, field, 1);
  }
}

void copy_form(const proto::LbannPB& from, proto::LbannPB& to) {
  *to.mutable_model()->mutable_layer() = from.model().layer();
  *to.mutable_model()->mutable_weights() = from.model().weights();
  *to.mutable_optimizer() = from.optimizer();
}

/// The parts of an experiment that its graphs depend on.
proto::LbannPB form_of(const proto::LbannPB& root) {
  proto::LbannPB form;
  copy_form(root, form);
  mask_hyperparameters(*form.mutable_optimizer());
  for (proto::Weights& weights : *form.mutable_model()->mutable_weights()) {
    weights.clear_initializer();
    if (weights.has_optimizer()) mask_hyperparameters(*weights.mutable_optimizer());
  }
  return form;
}

}  // namespace

ModelState ModelState::of(const Checkpoint& checkpoint) {
  Experiment experiment;
  load_experiment(checkpoint, experiment);
  ModelState state{experiment.root};
  for (const std::string& name : checkpoint.names()) {
    const Volume stored = checkpoint.open(name);
    state.variables[name] = {stored.shape, stored.values<double>(whole_box(stored.shape))};
  }
  return state;
}

// A line of JSON, the experiment, and each variable's entries.
std::string ModelState::packed() const {
  const std::string experiment = root.SerializeAsString();
  Json header = {{"experiment", experiment.size()}, {"shapes", Json::object()}};
  for (const auto& [name, array] : variables) header["shapes"][name] = array.shape;
  std::string bytes = header.dump() + "\n" + experiment;
  for (const auto& [name, array] : variables)
    bytes.append(reinterpret_cast<const char*>(array.values.data()),
                 array.values.size() * sizeof(double));
  return bytes;
}

ModelState ModelState::unpacked(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const Json header = Json::parse(take(bytes.find('\n') + 1));
  ModelState state;
  ensure(state.root.ParseFromString(take(header.at("experiment"))), "a model state is damaged");
  for (const auto& [name, shape] : header.at("shapes").get<std::map<std::string, Shape>>()) {
    std::vector<double>& values = (state.variables[name] = Array(shape)).values;
    const std::size_t size = values.size() * sizeof(double);
    std::memcpy(values.data(), take(size).data(), size);
  }
  return state;
}

void revise(StepRunner& runner, proto::LbannPB root) {
  const std::map<std::string, Array> before = read_variables(runner.runtime);
  model_of(runner).revise(std::move(root));
  runner.rebuild();
  runner.initialize_weights();
  Variables& variables = runner.runtime.variables;
  const auto fits = [&](const std::string& name) {
    return before.contains(name) && variables.has(name) &&
           variables.shape(name) == before.at(name).shape;
  };
  for (const auto& [name, values] : before) {
    const bool has_new_weights = before.contains(owner_of(name)) && !fits(owner_of(name));
    if (fits(name) && (!has_new_weights || is_hyperparameter(name, values.shape)))
      write_variable(variables, name, values);
  }
}

void adopt_form(StepRunner& runner, const proto::LbannPB& root) {
  const proto::LbannPB& own = runner.model.experiment().root;
  if (first_difference(form_of(own), form_of(root)).empty()) return;
  proto::LbannPB next = own;
  copy_form(root, next);
  revise(runner, std::move(next));
}

void adopt(StepRunner& runner, const ModelState& state, const ExchangeOptions& transfer) {
  if (transfer.has_layers && transfer.weights.empty()) adopt_form(runner, state.root);
  const Variables& variables = runner.runtime.variables;
  for (const std::string& name : variables.names()) {
    const Shape& shape = variables.shape(name);
    const bool is_chosen =
        transfer.weights.empty() || std::ranges::count(transfer.weights, owner_of(name)) > 0;
    if (!is_chosen || name.ends_with(gradient_suffix) ||
        (is_hyperparameter(name, shape) && !transfer.has_hyperparameters))
      continue;
    const auto found = state.variables.find(name);
    if (found == state.variables.end() || (!shape.empty() && found->second.shape != shape)) {
      reject(
          "another trainer has no '{}' of {}. Give all the same model and optimizer, or exchange "
          "whole models with checkpoint_binary.",
          name, shape.empty() ? "1" : format_shape(shape));
    }
    write_variable(runner.runtime.variables, name, found->second);
  }
}

}  // namespace tilewise
