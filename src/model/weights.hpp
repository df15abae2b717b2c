#pragma once

#include <map>

#include "layers/layer.hpp"
#include "model/wiring.hpp"

namespace tilewise {

/// One weights object, as its first layer shaped it. Its variable has the same name.
struct Weights {
  /// Complete, also where a layer created it.
  proto::Weights spec;
  std::string place;
  Type type;
  /// As files and messages have it. A matrix has two axes there.
  Shape listed_shape;
  /// Files hold it as a matrix of this many columns.
  Index width = 1;
  std::optional<Fans> fans;
  /// Null if it is not trained.
  std::shared_ptr<const proto::Optimizer> optimizer;
  bool is_frozen = false;
  bool is_learned = true;
  Names layers;

  const std::string& name() const { return spec.name(); }
  Index size() const { return entries(type.shape); }
};

/// A model's weights, by name.
class WeightsTable {
 public:
  WeightsTable(const Experiment& experiment, Notices& notices);

  /// The weights that fill a slot of a layer. An empty `name` has them created. Asking again for
  /// the same slot gives the same answer.
  const Weights& use(const std::string& name, const WeightsSlot& slot, const WiredLayer& layer,
                     DType dtype);

  /// Rejects a name that is neither declared nor in use.
  void require_known(const std::string& name) const;
  /// Those that the file declares but no layer uses.
  Names unused() const;

  /// Those in use.
  const std::map<std::string, Weights>& all() const { return used_; }

 private:
  Weights make(proto::Weights spec, std::string place, const WeightsSlot& slot,
               bool is_frozen) const;

  const Experiment& experiment_;
  std::map<std::string, const proto::Weights*> declared_;
  std::map<std::string, Weights> used_;
};

}  // namespace tilewise
