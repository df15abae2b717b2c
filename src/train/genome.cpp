#include "train/genome.hpp"

#include <cstring>
#include "train/snapshot.hpp"

namespace tilewise {
namespace {

/// An optimizer's numbers are variables, and all that the graph takes from them is which are 0.
void blur(proto::Optimizer& optimizer) {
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

/// What would need other plans if it differed.
proto::LbannPB form_of(const proto::LbannPB& root) {
  proto::LbannPB form;
  copy_form(root, form);
  blur(*form.mutable_optimizer());
  for (proto::Weights& weights : *form.mutable_model()->mutable_weights()) {
    weights.clear_initializer();
    if (weights.has_optimizer()) blur(*weights.mutable_optimizer());
  }
  return form;
}

}  // namespace

Genome Genome::of(const Checkpoint& checkpoint) {
  Experiment experiment;
  load_experiment(checkpoint, experiment);
  Genome genome{experiment.root};
  for (const std::string& name : checkpoint.names()) {
    const Volume stored = checkpoint.open(name);
    genome.variables[name] = {stored.shape, stored.values<double>(whole_box(stored.shape))};
  }
  return genome;
}

// A line of JSON, the experiment, and each variable's entries.
std::string Genome::packed() const {
  const std::string experiment = root.SerializeAsString();
  Json header = {{"experiment", experiment.size()}, {"shapes", Json::object()}};
  for (const auto& [name, array] : variables) header["shapes"][name] = array.shape;
  std::string bytes = header.dump() + "\n" + experiment;
  for (const auto& [name, array] : variables)
    bytes.append(reinterpret_cast<const char*>(array.values.data()),
                 array.values.size() * sizeof(double));
  return bytes;
}

Genome Genome::unpacked(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const Json header = Json::parse(take(bytes.find('\n') + 1));
  Genome genome;
  ensure(genome.root.ParseFromString(take(header.at("experiment"))), "a genome is damaged");
  for (const auto& [name, shape] : header.at("shapes").get<std::map<std::string, Shape>>()) {
    std::vector<double>& values = (genome.variables[name] = Array(shape)).values;
    const std::size_t size = values.size() * sizeof(double);
    std::memcpy(values.data(), take(size).data(), size);
  }
  return genome;
}

void adopt_form(Learner& learner, const proto::LbannPB& root) {
  const proto::LbannPB& own = learner.model.experiment().root;
  if (first_difference(form_of(own), form_of(root)).empty()) return;
  proto::LbannPB next = own;
  copy_form(root, next);
  learner.revise(std::move(next));
}

void adopt(Learner& learner, const Genome& genome, const ExchangeOptions& transfer) {
  if (transfer.has_layers && transfer.weights.empty()) adopt_form(learner, genome.root);
  const Variables& variables = learner.runtime.variables;
  for (const std::string& name : variables.names()) {
    const Shape& shape = variables.shape(name);
    const bool is_chosen =
        transfer.weights.empty() || std::ranges::count(transfer.weights, owner_of(name)) > 0;
    if (!is_chosen || name.ends_with(gradient_suffix) ||
        (is_hyperparameter(name, shape) && !transfer.has_hyperparameters))
      continue;
    const auto found = genome.variables.find(name);
    if (found == genome.variables.end() || (!shape.empty() && found->second.shape != shape)) {
      reject(
          "another trainer has no '{}' of {}. Give all the same model and optimizer, or exchange "
          "whole models with checkpoint_binary.",
          name, shape.empty() ? "1" : format_shape(shape));
    }
    learner.write_variable(name, found->second);
  }
}

}  // namespace tilewise
