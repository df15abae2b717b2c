#include "support/network.hpp"

namespace tilewise::testing {

std::string Network::datatype() const {
  return fmt::format("datatype: {}{}", is_complex_ ? "COMPLEX_" : "",
                     dtype_ == DType::f32 ? "FLOAT" : "DOUBLE");
}

std::string Network::input(const Shape& sample) {
  const std::string field = fmt::format("x{}", fields_.size());
  fields_[field] = sample;
  return add({}, fmt::format("input {{ data_field: '{}' }}", field));
}

std::string Network::add(const std::vector<std::string>& parents, const std::string& body) {
  std::string name = fmt::format("n{}", layers_++);
  text_ +=
      fmt::format("layer {{ name: '{}' parents: {} {} {} }}\n", name, parents, datatype(), body);
  return name;
}

void Network::declare_weights(const std::string& name, const std::string& settings) {
  text_ += fmt::format("weights {{ name: '{}' {} {} }}\n", name, datatype(), settings);
}

Shape Network::output_shape() const {
  Graph unsplit = graph(1, Placement());
  return last_output(unsplit).sample_shape();
}

Graph Network::graph(Index samples, int ranks, const std::optional<Mesh>& split,
                     bool is_training) const {
  return graph(samples, {ranks, split}, is_training);
}

Graph Network::graph(Index samples, const Placement& placement, bool is_training) const {
  return build(fmt::format("model {{ {} }}", text_), placement,
               {Purpose::train, is_training, samples, {fmt::format("n{}", layers_ - 1)}});
}

Graph Network::training_step(Index samples, const Placement& placement) const {
  Network whole = *this;
  const std::string loss = whole.add({fmt::format("n{}", layers_ - 1)}, "l2_norm2 {}");
  return build(fmt::format("optimizer {{ sgd {{ momentum: 0.5 }} }} model {{ {} objective_function "
                           "{{ layer_term {{ layer: '{}' }} }} }}",
                           whole.text_, loss),
               placement, {Purpose::train, true, samples});
}

Graph Network::build(const std::string& text, const Placement& placement,
                     const GraphRequest& request) const {
  Experiment experiment;
  experiment.merge_text(text, "test");
  Notices notices;
  return Model(experiment, fields_, placement, notices).build(request, placement);
}

}  // namespace tilewise::testing
