// Layers that replay the stored calls of an imported module.

#include "engine/recorder.hpp"
#include "lbann/layers/registry.hpp"
#include "ops/convert.hpp"

namespace tilewise {

/// The calls of a stored graph, which several layers make in turn.
class GraphReplay {
 public:
  GraphReplay(const GraphRecorder& trial, std::map<std::string, Value> parameters)
      : calls_(trial.calls()), sizes_(trial.sizes()), parameters_(std::move(parameters)) {}

  /// Returns the tensor with that label, which is null if no later call gives one.
  Value run_to(LayerScope& layer, const std::string& label) {
    const auto found =
        std::find_if(calls_.begin() + next_, calls_.end(), [&](const nlohmann::json& call) {
          return call["op"] == "label" && call["arguments"]["name"] == label;
        });
    if (found == calls_.end()) return {};
    run(layer, found - calls_.begin());
    Value tensor;
    ArgumentReader{tensors_, sizes_}.read((*found)["arguments"]["x"], tensor);
    return tensor;
  }

  Value run_to_end(LayerScope& layer) {
    run(layer, std::ssize(calls_));
    if (outputs.empty()) reject("its stored graph has no output.");
    return outputs[0];
  }

  Values outputs;
  bool is_mean = false;

 private:
  using Text = const std::string&;

  void run(LayerScope& layer, Index end) {
    const std::vector<Builder> own = builders_for(layer);
    for (; next_ < end; ++next_) {
      const std::string name = calls_[next_]["op"];
      const auto found = std::ranges::find(own, name, &Builder::name);
      const Builder& builder = found != own.end() ? *found : find_builder(name);
      const Values results = builder(*layer.graph, {tensors_, sizes_}, calls_[next_]["arguments"]);
      tensors_.insert(tensors_.end(), results.begin(), results.end());
    }
  }

  /// The builders that connect the graph to the experiment.
  std::vector<Builder> builders_for(LayerScope& layer) {
    const auto bind = [this](Text name, const Shape& shape, DType dtype, double /*unused*/) {
      if (!parameters_.contains(name)) reject("nothing gives its stored graph '{}'.", name);
      return convert(reshape(parameters_[name], shape), dtype);
    };
    const auto draw = [&layer](Variate variate) {
      return [&layer, variate](Value like, Text, Value) { return layer.random(like, variate); };
    };
    return {
        {R"(input(name, shape, dtype="float32", batch=true))", "", bind},
        {R"(variable(name, shape, dtype="float32", initial=0))", "",
         [=, this](Text name, const Shape& shape, DType dtype, double initial) {
           const Value value = bind(name, shape, dtype, initial);
           statistics_[value.id()] = parameters_[name];
           return value;
         }},
        {"update(variable, value)", "",
         [&](Value target, Value value) { layer.update(statistics_.at(target.id()), value); }},
        {"output(x)", "", [this](Value x) { outputs.push_back(x); }},
        {"layer(name, checkpoint=0)", "", [](Text, int) {}},
        {"random_uniform(like, stream, step)", "", draw(Variate::uniform)},
        {"random_normal(like, stream, step)", "", draw(Variate::normal)},
    };
  }

  nlohmann::json calls_;
  GraphRecorder::Sizes sizes_;
  /// The inputs and the weights, by their names in the calls.
  std::map<std::string, Value> parameters_;
  /// The weights behind each variable of the calls.
  std::map<ValueId, Value> statistics_;
  Values tensors_;
  Index next_ = 0;
};

namespace {

using proto::Layer;

GraphReplay& replay_named(LayerScope& layer, const std::string& name) {
  if (!layer.replay(name)) reject("no earlier layer '{}' is a stored_graph.", name);
  return *layer.replay(name);
}

Value stored_graph(LayerScope& layer, const Layer::StoredGraph& config) {
  Values inputs = layer.some_inputs();
  if (!config.reads().empty())
    inputs = joined(std::move(inputs), replay_named(layer, config.reads()).outputs);
  GraphRecorder::Sizes sizes = {{"batch", layer.batch}};
  std::map<std::string, Value> parameters;
  Names shapes;
  for (int i = 0; i < count_of(inputs); ++i) {
    parameters[fmt::format("x{}", i)] = inputs[i];
    shapes.push_back(format_shape(inputs[i].shape()));
    for (int axis = 0; axis < inputs[i].rank(); ++axis)
      sizes[fmt::format("x{}.{}", i, axis)] = inputs[i].extent(axis);
  }
  for (const auto& variable : config.variables()) {
    const Shape dims(variable.dims().begin(), variable.dims().end());
    if (std::ranges::any_of(dims, [](Index extent) { return extent < 1; }))
      reject("the dims of '{}' are {}. Use positive numbers.", variable.name(), dims);
    parameters[variable.name()] = layer.weights({.suffix = variable.name(),
                                                 .shape = dims.empty() ? Shape{1} : dims,
                                                 .is_learned = !variable.is_statistic()});
  }

  std::string first_fault;
  for (const std::string& calls : layer.is_training ? config.training() : config.evaluation()) {
    try {
      const GraphRecorder trial(calls, sizes, {}, GraphRecorder::UnknownSizes::allow);
      layer.replay(layer.name) = std::make_shared<GraphReplay>(trial, std::move(parameters));
      layer.replay(layer.name)->is_mean = config.is_mean();
      layer.describe(fmt::format("{} calls", trial.calls().size()));
      return inputs[0];
    } catch (const InputError& error) {
      first_fault = or_default(first_fault, error.what());
    }
  }
  reject("it cannot take a mini-batch of {} in {}: {}", fmt::join(shapes, " and "),
         layer.is_training ? "training" : "evaluation",
         or_default(first_fault, "it has no calls for that mode."));
}

Value graph_part(LayerScope& layer, const Layer::GraphPart& config) {
  layer.require_inputs(1);
  GraphReplay& replay = replay_named(layer, config.graph());
  layer.graph->origins.back().is_mean = replay.is_mean;
  Value x = config.is_last() ? replay.run_to_end(layer) : replay.run_to(layer, layer.name);
  // At some sizes a module may not run, or may not keep the samples apart.
  if (!config.is_last() && (!x || x.rank() == 0 || x.extent(0) != layer.batch))
    return constant(*layer.graph, NAN, layer.batch_of({1}));
  if (x.rank() == 0) x = broadcast(x, {layer.batch});
  if (x.extent(0) != layer.batch)
    reject("its output of {} does not have {} sample(s) along its first axis.",
           format_shape(x.shape()), layer.batch);
  return convert(x.rank() == 1 ? reshape_samples(x, {1}) : x, layer.dtype);
}

}  // namespace

LayerKinds stored_graph_layers() {
  return {{stored_graph, "begins the stored calls of an imported module"},
          {graph_part, "continues a stored graph"}};
}

}  // namespace tilewise
