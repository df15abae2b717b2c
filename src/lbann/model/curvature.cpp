#include "lbann/model/curvature.hpp"

#include "base/text.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/convert.hpp"
#include "ops/parameter.hpp"
#include "ops/slice.hpp"
#include "ops/transpose.hpp"
#include "transforms/gradients.hpp"

namespace tilewise {
namespace {

/// Every rank holds each factor twice, and one inverts it.
constexpr Index max_factor_size = 16384;

/// Sums over samples and positions, for each group.
Value second_moments(Value rows, Index groups, bool with_ones) {
  Value grouped = reshape_samples(rows, {rows.extent(1), groups, rows.extent(2) / groups});
  if (with_ones)
    grouped = concat(
        {grouped,
         constant(rows.graph(), 1, {rows.dtype(), {rows.extent(0), rows.extent(1), groups, 1}})},
        3);
  return convert(contract(grouped, {0, 1, 2, 3}, grouped, {0, 1, 2, 4}, {2, 3, 4}), DType::f64);
}

}  // namespace

std::string Factor::name(std::string_view what) const {
  return fmt::format("{} kfac {} {}", weights, kind == Kind::inputs ? "inputs" : "errors", what);
}

void Curvature::add(const WiredLayer& layer, const Weights& matrix, const Weights* bias,
                    WeightsUse use, Notices& notices) {
  if (!matrix.has_rate() || std::ranges::count(words(config_.disable_layers()), layer.name) > 0)
    return;
  if (bias != nullptr && !bias->has_rate()) bias = nullptr;
  use.is_transposed ^= matrix.is_by_columns;
  const auto shares = [&](const Block& block) {
    return block.matrix == &matrix || (bias != nullptr && block.bias == bias);
  };
  const auto known = std::ranges::find_if(blocks_, shares);
  const auto form = [](const WeightsUse& one) {
    return std::tuple(one.outputs, one.groups, one.is_transposed, !one.inputs);
  };
  if (layer.spec->datatype() == proto::COMPLEX_FLOAT ||
      layer.spec->datatype() == proto::COMPLEX_DOUBLE || matrix.numbers.is_complex ||
      (bias != nullptr && bias->numbers.is_complex) || (!use.inputs && bias == nullptr) ||
      (known != blocks_.end() &&
       (known->matrix != &matrix || known->bias != bias || form(known->uses[0]) != form(use)))) {
    notices.add(
        "K-FAC passes over layer '{}', whose weights are complex, partly fixed, or shared in "
        "another form",
        layer.name);
    return;
  }
  Block& block =
      known == blocks_.end() ? blocks_.emplace_back(&matrix, bias, layer.spec->has_gru()) : *known;
  block.uses.push_back(std::move(use));
  for (const Factor& factor : block.factors()) {
    if (factor.shape[1] > max_factor_size) {
      reject(
          "K-FAC would invert a matrix of {} rows for it, past the limit of {}. List it in "
          "disable_layers.",
          factor.shape[1], max_factor_size);
    }
  }
}

std::vector<Factor> Curvature::Block::factors() const {
  const WeightsUse& use = uses[0];
  const auto factor = [&](Factor::Kind kind, Index size) {
    return Factor{kind, matrix->name(), {use.groups, size, size}};
  };
  if (!use.inputs) return {factor(Factor::Kind::normalization, use.outputs)};
  return {factor(Factor::Kind::inputs, matrix->size() / use.outputs + (bias == nullptr ? 0 : 1)),
          factor(Factor::Kind::errors, use.outputs / use.groups)};
}

std::vector<Factor> Curvature::factors() const {
  std::vector<Factor> all;
  for (const Block& block : blocks_) all = joined(std::move(all), block.factors());
  return all;
}

void Curvature::output_factors(Value loss, Term loss_scale, const WorkOn& work_on) const {
  Values results;
  for (const Block& block : blocks_) {
    for (const WeightsUse& use : block.uses) results.push_back(use.result);
  }
  const Values signals = gradients(loss, results);
  for (auto signal = signals.begin(); const Block& block : blocks_) {
    work_on(*block.matrix);
    const auto samples = static_cast<double>(signal->extent(0));
    Value inputs;
    Value errors;
    double positions = 0;
    const auto add_to = [](Value& total, Value term) { total = total ? total + term : term; };
    for (const WeightsUse& use : block.uses) {
      const Value rows = use.errors(*signal++);
      positions += static_cast<double>(rows.extent(1));
      add_to(errors, second_moments(rows, use.groups, false));
      if (use.inputs)
        add_to(inputs, second_moments(use.inputs(), use.groups, block.bias != nullptr));
    }
    if (inputs) loss.graph().output(inputs / samples);
    loss.graph().output(errors * (samples / positions) / loss_scale / loss_scale);
  }
}

Values Curvature::preconditioned(const Block& block, const Values& gradients) const {
  Values inverses;
  for (const Factor& factor : block.factors())
    inverses.push_back(
        variable(gradients[0].graph(), factor.inverse(), {DType::f64, factor.shape}));
  const WeightsUse& use = block.uses[0];
  const Index rows = use.inputs ? use.outputs / use.groups : use.outputs / 2;
  const Index columns = block.matrix->size() / use.groups / rows;
  const Axes turn = use.is_transposed ? Axes{0, 2, 1} : Axes{0, 1, 2};
  Values parts = {
      transpose(reshape(gradients[0], select(Shape{use.groups, rows, columns}, turn)), turn)};
  if (gradients.size() > 1) parts.push_back(reshape(gradients[1], {use.groups, rows, 1}));

  // A normalization's two vectors form one column, and a matrix's bias forms a further one.
  const int axis = use.inputs ? 2 : 1;
  Value all = contract(inverses.back(), {0, 1, 3}, concat(parts, axis), {0, 3, 2}, {0, 1, 2});
  if (use.inputs) all = contract(all, {0, 1, 3}, inverses[0], {0, 3, 2}, {0, 1, 2});
  const double usual = or_default(config_.learning_rate_factor(), 1);
  all = all * (block.is_recurrent ? or_default<double>(config_.learning_rate_factor_gru(), usual)
                                  : usual);
  const Index cut = parts[0].extent(axis);
  Values results = {reshape(transpose(slice(all, axis, {0, cut}), turn), gradients[0].shape())};
  if (gradients.size() > 1)
    results.push_back(reshape(slice(all, axis, {cut, all.extent(axis)}), gradients[1].shape()));
  return results;
}

void Curvature::precondition(std::map<std::string, Value>& gradients,
                             const std::map<std::string, Value>& rates,
                             const WorkOn& work_on) const {
  for (const Block& block : blocks_) {
    work_on(*block.matrix);
    std::vector<const Weights*> owners = {block.matrix};
    if (block.bias != nullptr) owners.push_back(block.bias);
    Values plain;
    for (const Weights* weights : owners)
      plain.push_back(convert(gradients.at(weights->name()), DType::f64));
    Values results = preconditioned(block, plain);
    const Value rate = rates.at(block.matrix->name());
    for (int i = 0; i < count_of(owners); ++i) {
      // The curvature is only local, so the step's norm is clipped.
      const double limit = or_default(config_.max_step_norm(), std::sqrt(0.001));
      const Value length = map("Abs", {rate}) * map("Sqrt", {total_of(square(results[i]))});
      if (block.uses[0].inputs)
        results[i] = results[i] * where(map("Greater", {length, limit}), limit / length, 1);
      gradients[owners[i]->name()] = convert(results[i], owners[i]->type.dtype);
    }
  }
}

}  // namespace tilewise
