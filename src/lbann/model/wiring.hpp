#pragma once

#include <map>

#include "schema/experiment.hpp"

namespace tilewise {

/// A layer with its edges resolved. Layers are numbered in file order.
struct WiredLayer {
  const proto::Layer* spec;
  std::string name;
  /// As in "net.prototext:41: convolution layer 'conv3'".
  std::string place;
  /// A parent may appear more than once.
  std::vector<int> parents;
  /// The order picks the piece of a slice.
  std::vector<int> children;
  std::optional<int> hint;
  /// Frozen for the whole run, unlike a layer that `alternate_updates` names.
  bool is_frozen = false;
};

/// The layer graph, whose edges a file may declare at either end.
class Wiring {
 public:
  /// Rejects repeated and unknown names, and cycles.
  explicit Wiring(const Experiment& experiment);

  int find(const std::string& name) const;
  /// These layers and all that they need, in the order of running.
  std::vector<int> leading_to(const std::vector<int>& ends) const;

  std::vector<WiredLayer> layers;
  /// Parents and hint layers come first, and otherwise the file's order is kept.
  std::vector<int> order;

 private:
  void name_layers(const Experiment& experiment);
  void connect();
  void sort();

  std::map<std::string, int> numbers_;
};

/// Names of layers and weights hold no whitespace.
void require_plain_name(const std::string& name);

}  // namespace tilewise
