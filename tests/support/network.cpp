#include "support/network.hpp"

#include "model/model.hpp"

namespace tilewise::testing {

std::string Network::datatype() const {
  return dtype_ == DType::f32 ? "datatype: FLOAT" : "datatype: DOUBLE";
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

void Network::declare_weights(const std::string& name) {
  text_ += fmt::format("weights {{ name: '{}' {} }}\n", name, datatype());
}

Shape Network::output_shape() const {
  Graph unsplit = graph(1, 1, std::nullopt);
  return last_output(unsplit).sample_shape();
}

Graph Network::graph(Index samples, int ranks, const std::optional<Mesh>& split,
                     bool is_training) const {
  Experiment experiment;
  experiment.merge_text(fmt::format("model {{ {} }}", text_), "test");
  Notices notices;
  Model model(experiment, fields_, {ranks, split}, notices);
  return model.build({Purpose::train, is_training, samples, {fmt::format("n{}", layers_ - 1)}});
}

}  // namespace tilewise::testing
