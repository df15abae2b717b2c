#include "lbann/model/scope.hpp"

#include <ranges>
#include "ops/convert.hpp"
#include "ops/parameter.hpp"
#include "ops/transpose.hpp"

namespace tilewise {
namespace {

Value counter(Graph& graph, std::string_view name) {
  return input(graph, std::string(name), {DType::f64, {}});
}

}  // namespace

std::vector<Complex> ModelScope::lower(const LayerKind& kind, const std::vector<Complex>& parents) {
  if (kind.numbers == Numbers::complex || kind.numbers == Numbers::always_complex)
    return apply(kind, parents);
  std::vector<Complex> own;
  for (const Complex parent : parents) own.push_back(cast(parent, type));
  return type.is_complex ? lower_by_parts(kind, own) : apply(kind, own);
}

std::vector<Complex> ModelScope::lower_by_parts(const LayerKind& kind,
                                                const std::vector<Complex>& parents) {
  const Numbers numbers = kind.numbers;
  if (numbers == Numbers::real && !parents.empty())
    reject("it has no meaning for complex numbers. Give it a real datatype.");
  std::vector<Complex> real_parts;
  std::vector<Complex> imaginary_parts;
  for (const auto [re, im] : parents) {
    const bool is_linear = numbers != Numbers::linear_in_weights &&
                           (numbers != Numbers::linear_in_first || real_parts.empty());
    real_parts.push_back({re});
    imaginary_parts.push_back({is_linear ? im : re});
  }
  std::vector<Complex> outputs = apply(kind, real_parts);
  if (numbers == Numbers::real) return {cast(outputs[0], type)};
  const std::vector<Complex> crossed =
      apply(kind, numbers == Numbers::bilinear ? real_parts : imaginary_parts, &Complex::im,
            &Complex::im);
  for (int i = 0; i < count_of(outputs); ++i) outputs[i].im = crossed[i].re;
  if (numbers != Numbers::bilinear) return outputs;
  const Value lost = apply(kind, imaginary_parts, &Complex::im, nullptr)[0].re;
  return {{outputs[0].re - lost,
           outputs[0].im + apply(kind, imaginary_parts, &Complex::re, nullptr)[0].re}};
}

std::vector<Complex> ModelScope::apply(const LayerKind& kind, const std::vector<Complex>& parents,
                                       Part factor, Part addend) {
  factor_ = factor;
  addend_ = addend;
  next_slot_ = draws_ = 0;
  facts = {};
  all_inputs.clear();
  imaginary_inputs.clear();
  input_names.clear();
  for (int i = 0; i < count_of(parents); ++i) {
    all_inputs.push_back(parents[i].re);
    imaginary_inputs.push_back(parents[i].im);
    input_names.push_back(context_.model.wiring.layers[layer_.parents[i]].name);
  }
  std::vector<Complex> outputs = kind.lower(*this, *choice_of(*layer_.spec).settings);
  if (next_slot_ < layer_.spec->weights_size()) {
    reject("it lists {} weights, but has a use for {}. Remove '{}' from its 'weights'.",
           layer_.spec->weights_size(), next_slot_, layer_.spec->weights(next_slot_));
  }
  return outputs;
}

Value ModelScope::weights(const WeightsSlot& slot) {
  const std::string listed =
      next_slot_ < layer_.spec->weights_size() ? layer_.spec->weights(next_slot_) : "";
  const Part part = next_slot_++ == 0 ? factor_ : addend_;
  const Weights& found = context_.weights.use(listed, slot, layer_, type);
  facts.weights.push_back(found.name());
  if (part == nullptr) return constant(*graph, 0, {dtype, slot.shape});

  const auto updated = context_.statistics.find(found.name());
  Value stored =
      updated != context_.statistics.end() ? updated->second : context_.variable_of(found);
  if (is_narrow(found.numbers.stored) && !context_.placement.storage && found.is_learned)
    stored = rounded(stored, found.numbers.stored);
  Value value = cast(found.numbers.is_complex ? parts_of(stored) : Complex{stored}, type).*part;
  if (found.is_by_columns != slot.is_by_columns && !found.spec.row_major()) {
    const Shape matrix = {found.height(), found.width};
    value =
        transpose(reshape(value, found.is_by_columns ? select(matrix, {1, 0}) : matrix), {1, 0});
  }
  value = reshape(value, slot.shape);
  context_.given[value.id()] = &found;
  return value;
}

Value ModelScope::shaped_weights() {
  if (next_slot_ >= layer_.spec->weights_size())
    reject("it lists no weights. Name those of an earlier layer.");
  const std::string& listed = layer_.spec->weights(next_slot_);
  context_.weights.require_known(listed);
  if (!context_.weights.all().contains(listed))
    reject("no earlier layer uses the weights '{}'. Name one that does in hint_layer.", listed);
  const Weights& found = context_.weights.all().at(listed);
  return weights({.shape = joined(found.row_shape, {found.width}),
                  .row_axes = count_of(found.row_shape),
                  .is_learned = found.is_learned,
                  .sparse_rate = found.sparse_rate});
}

void ModelScope::note_use(WeightsUse use) {
  if (!context_.curvature || addend_ != &Complex::re) return;
  const Weights& matrix = *context_.given.at(use.factor.id());
  const Weights* bias = use.bias ? context_.given.at(use.bias.id()) : nullptr;
  context_.curvature->add(layer_, matrix, bias, std::move(use), notices());
}

void ModelScope::skip_weights(std::string_view reason) {
  if (next_slot_ >= layer_.spec->weights_size()) return;
  notices().add("layer '{}' does not use the weights '{}', since {}", layer_.name,
                layer_.spec->weights(next_slot_++), reason);
}

void ModelScope::update(Value statistics, Value next) {
  const Weights& target = *context_.given.at(statistics.id());
  context_.statistics[target.name()] = convert(reshape(next, target.type.shape), target.type.dtype);
}

Value ModelScope::data(const std::string& field) {
  const auto found = context_.model.fields.find(field);
  if (found == context_.model.fields.end()) {
    reject("the data has no field '{}'. Set data_field to one of \"{}\", or change the reader.",
           field, fmt::join(std::views::keys(context_.model.fields), "\", \""));
  }
  return tilewise::input(*graph, field, batch_of(found->second));
}

Value ModelScope::random(Value like, Variate variate) {
  RandomStream stream =
      trainer_stream(*context_.model.experiment).named("layer").named(layer_.name);
  if (draws_++ > 0) stream = stream.named(std::to_string(draws_));
  return tilewise::random(like, stream, variate, counter(*graph, step_input), first_sample());
}

Value ModelScope::first_sample() {
  return whole_batch > batch ? counter(*graph, first_sample_input)
                             : constant(*graph, 0, {DType::f64, {}});
}

Value ModelScope::sample_groups(Value x, Index size) {
  const Index shares = split_by_name(mesh_, x.shape()).mesh.sample;
  if (size >= shares) return {};
  notices().add(
      "batch normalization uses statistics of groups of {} rank(s), as the file asks, so "
      "results depend on the split",
      size);
  // The bounds are those of `even_piece`.
  const Type table{DType::f64, {batch, ceil_div(shares, size)}};
  const Value sample = iota(*graph, table, 0);
  const Value group = iota(*graph, table, 1);
  const auto bound = [&](Value index) {
    return map("Floor", {index * static_cast<double>(size * batch) / static_cast<double>(shares)});
  };
  return convert(map("LessEqual", {bound(group), sample}) * map("Less", {sample, bound(group + 1)}),
                 dtype);
}

}  // namespace tilewise
