#pragma once

#include <map>

#include <set>
#include "base/array.hpp"
#include "lbann/layers/layer.hpp"
#include "lbann/model/wiring.hpp"

namespace tilewise {

/// One weights object, as its first layer shaped it. Its variable has the same name.
struct Weights {
  /// Complete, also where a layer created it.
  proto::Weights spec;
  std::string place;
  /// Of its variable. A complex one has a last axis for the two parts.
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
  NumberType numbers;
  /// The axes that count a matrix's rows.
  Shape row_shape;
  /// Its variable has the matrix column by column.
  bool is_by_columns = false;
  std::set<Index> zero_columns;
  std::optional<double> sparse_rate;

  const std::string& name() const { return spec.name(); }
  /// In real numbers, of which each entry has `parts`.
  Index size() const { return entries(type.shape); }
  Index parts() const { return numbers.is_complex ? 2 : 1; }
  Index height() const { return size() / parts() / width; }

  struct Cell {
    Index row;
    Index column;
    Index part;
  };
  /// Where a number of the variable is in the matrix.
  Cell cell_of(Index stored) const;
  /// The variable's contents as files have them: row by row, with the parts side by side.
  Array as_matrix(const Array& stored) const;
  /// Whether an optimizer with a learning rate moves it.
  bool has_rate() const { return optimizer && !sparse_rate; }
};

/// A model's weights, by name.
class WeightsTable {
 public:
  WeightsTable(const Experiment& experiment, Notices& notices);

  /// The weights that fill a slot of a layer. An empty `name` has them created. Asking again for
  /// the same slot gives the same answer.
  const Weights& use(const std::string& name, const WeightsSlot& slot, const WiredLayer& layer,
                     NumberType numbers);

  /// Rejects a name that is neither declared nor in use.
  void require_known(const std::string& name) const;
  /// Those that the file declares but no layer uses.
  Names unused() const;

  /// In the order of their gradients.
  std::vector<const Weights*> trained() const;
  /// The weights of a whitespace-separated list that have a learning rate. An empty list names all.
  std::vector<const Weights*> with_rates(const std::string& list) const;
  /// Those in use.
  const std::map<std::string, Weights>& all() const { return used_; }

 private:
  Weights make(proto::Weights spec, std::string place, const WeightsSlot& slot,
               bool is_frozen) const;

  const Experiment* experiment_;
  std::map<std::string, const proto::Weights*> declared_;
  std::map<std::string, Weights> used_;
};

}  // namespace tilewise
