#pragma once

#include <optional>

#include "ir/op.hpp"
#include "scalar/philox.hpp"

namespace tilewise {

/// What a tensor that broadcasts along the batch axes and the queries does to attention's scores.
struct ScoreModifier {
  enum class Kind : std::uint8_t { add, fill_where_set, fill_where_zero };

  Kind kind = Kind::add;
  double fill = 0;

  bool fills(double entry) const {
    return kind != Kind::add && (entry != 0) == (kind == Kind::fill_where_set);
  }
};

/// A probability is kept, and scaled, if the uniform number at its row-major index is below
/// `kept_below`.
struct AttentionDropout {
  RandomStream stream;
  double kept_below = 1;
  double scale = 1;
};

struct AttentionSettings {
  /// In the order in which they apply.
  std::vector<ScoreModifier> modifiers;
  /// After the modifiers, query i sees only the keys up to i.
  bool is_causal = false;
  std::optional<AttentionDropout> dropout;
};

/// `softmax(queries keys^T) values` or its gradients, with no tensor of the scores. The last two
/// axes of each tensor are a matrix, and the others are batch axes.
///
/// The operands are the queries, keys and values, a tensor for each modifier, and the step of the
/// dropout's stream. The results are the output and each query's statistics: its greatest score and
/// the reciprocal of its sum of exponentials. A log-sum-exp would lose the sum beside a large mask.
///
/// The backward form also reads the statistics, the output's gradient and each query's dot product
/// of that with the output. It gives the gradients of the queries, keys and values, and of one
/// bias.
class Attention final : public Op {
 public:
  static constexpr int queries = 0;
  static constexpr int keys = 1;
  static constexpr int values = 2;
  static constexpr int first_modifier = 3;
  /// A GPU's kernel holds whole rows of the keys and values in registers.
  static constexpr Index widest_on_gpu = 128;

  explicit Attention(AttentionSettings given, bool computes_gradients = false,
                     std::optional<int> bias = std::nullopt)
      : settings(std::move(given)), is_backward(computes_gradients), differentiated(bias) {}

  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  // The numbers of the other operands.
  int step() const { return first_modifier + count_of(settings.modifiers); }
  int statistics() const { return step() + (settings.dropout ? 1 : 0); }
  int output_gradient() const { return statistics() + 1; }
  int output_products() const { return statistics() + 2; }

  const AttentionSettings settings;
  const bool is_backward;
  /// The modifier whose gradient is the fourth result.
  const std::optional<int> differentiated;
};

/// `operands` are as above, all of one rank but the step. Their batch axes broadcast, so that a
/// group of query heads may share its keys and values.
Value attention(Values operands, AttentionSettings settings);

}  // namespace tilewise
