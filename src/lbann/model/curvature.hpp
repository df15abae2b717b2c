#pragma once

#include "lbann/model/weights.hpp"
#include "proto/training.pb.h"

namespace tilewise {

/// One of K-FAC's symmetric matrices, for each group of a layer.
struct Factor {
  enum class Kind : std::uint8_t { inputs, errors, normalization };

  Kind kind;
  std::string weights;
  /// Groups x size x size.
  Shape shape;

  /// The names of its variables, which are doubles.
  std::string average() const { return name("average"); }
  std::string inverse() const { return name("inverse"); }
  std::string name(std::string_view what) const;
};

/// K-FAC's part of one graph. A matrix's curvature is taken to be the Kronecker product of the
/// second moments of its inputs and of its errors. Its bias counts as one more column.
class Curvature {
 public:
  using WorkOn = std::function<void(const Weights&)>;

  explicit Curvature(proto::KFAC config) : config_(std::move(config)) {}

  /// `bias` may be null. Uses of one matrix count as further positions.
  void add(const WiredLayer& layer, const Weights& matrix, const Weights* bias, WeightsUse use,
           Notices& notices);
  /// A factor of inputs is followed by that of its errors.
  std::vector<Factor> factors() const;
  /// Outputs each factor over this batch. `loss` is the mean over its samples, times `loss_scale`.
  void output_factors(Value loss, Term loss_scale, const WorkOn& work_on) const;
  /// Multiplies each of these gradients, by the names of their weights, by the stored inverses.
  void precondition(std::map<std::string, Value>& gradients,
                    const std::map<std::string, Value>& rates, const WorkOn& work_on) const;

 private:
  struct Block {
    const Weights* matrix;
    const Weights* bias;
    bool is_recurrent;
    std::vector<WeightsUse> uses;

    std::vector<Factor> factors() const;
  };

  /// For a matrix, and then for its bias if it has one.
  Values preconditioned(const Block& block, const Values& gradients) const;

  proto::KFAC config_;
  std::vector<Block> blocks_;
};

}  // namespace tilewise
