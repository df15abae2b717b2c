// Fits a line to points in memory. It runs alone or under mpirun.

#include <iostream>

#include "api/session.hpp"

namespace {

constexpr const char* experiment = R"(
  trainer { mini_batch_size: 8 }
  optimizer { sgd { learn_rate: 0.2 } }
  data_reader {
    reader { name: "memory" role: "train" shuffle: true fraction_of_data_to_use: 1 }
    reader { name: "memory" role: "test" fraction_of_data_to_use: 1 }
  }
  model {
    num_epochs: 30
    layer { name: "x" input { data_field: "samples" } }
    layer { name: "y" input { data_field: "responses" } }
    layer { name: "line" parents: "x" fully_connected { num_neurons: 1 has_bias: true } }
    layer { name: "error" parents: ["line", "y"] mean_squared_error {} }
    objective_function { layer_term { layer: "error" } }
  })";

void fit_a_line() {
  constexpr tilewise::Index points = 32;
  std::vector<float> x;
  std::vector<float> y;
  for (tilewise::Index i = 0; i < points; ++i) {
    x.push_back(static_cast<float>(i) / 16 - 1);
    y.push_back(3 * x.back() + 1);
  }
  const tilewise::Samples samples{
      {{"samples", {x.data(), {points, 1}}}, {"responses", {y.data(), {points, 1}}}}};
  const tilewise::Request request{.experiment = experiment,
                                  .data = {{"train", samples}, {"test", samples}}};

  tilewise::Session session;
  session.train(request);
  const tilewise::Tensor slope = session.weights("line_linearity_weights");
  const tilewise::Tensor line = session.predict(request, "line");
  if (tilewise::world_rank() == 0)
    std::cout << "slope " << slope.values<float>()[0] << ", at -1: " << line.values<float>()[0]
              << '\n';
}

}  // namespace

int main() {
  try {
    fit_a_line();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
