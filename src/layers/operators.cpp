#include "layers/registry.hpp"
#include "ops/convert.hpp"
#include "ops/softmax.hpp"

namespace tilewise {
namespace {

/// An operator of an experiment, ready to apply.
struct Operator {
  int inputs;
  std::function<Value(const Values&)> apply;
  /// What the gradient keeps in memory, in the terms of scalar/saves.hpp.
  unsigned saved;
};

/// A formula whose arguments are the tensors, with the given numbers before and after them.
Operator from_formula(std::string_view name, const std::vector<Term>& before = {},
                      const std::vector<Term>& after = {}) {
  const std::optional<Formula> found = Formula::find(name);
  if (!found) refuse(fmt::format("the operator '{}'", name));
  const Formula formula = *found;
  const int inputs = formula.arity() - count_of(before) - count_of(after);
  unsigned saved = 0;
  for (int i = 0; i < inputs; ++i) saved |= formula.saved_for(count_of(before) + i);
  const unsigned saved_inputs = saved >> before.size() & ((1U << inputs) - 1);
  const auto apply = [=](const Values& x) {
    return map(formula, joined(joined(before, {x.begin(), x.end()}), after));
  };
  return {inputs, apply, saved_inputs | (saved & saves::output)};
}

Operator select_operator(const proto::SelectOperator& config) {
  const auto apply = [=](const Values& x) {
    const Value matches = map("Less", {map("Abs", {x[0] - config.value()}), config.epsilon()});
    return where(matches, config.constant_if_true() ? Term(config.value_if_true()) : x[1],
                 config.constant_if_false() ? Term(config.value_if_false()) : x.back());
  };
  const int inputs = 3 - (config.constant_if_true() ? 1 : 0) - (config.constant_if_false() ? 1 : 0);
  return {inputs, apply, inputs > 1 ? saves::input0 : saves::nothing};
}

/// `name` is the message's, without "Operator".
Operator make_operator(std::string name, const ProtoMessage& config) {
  if (name == "Select") return select_operator(static_cast<const proto::SelectOperator&>(config));
  if (name == "LogSoftmax") {
    return {1, [](const Values& x) { return log_softmax(x[0], x[0].feature_axes()); },
            saves::output};
  }
  if (name == "Clamp") {
    const auto& bounds = static_cast<const proto::ClampOperator&>(config);
    if (!(bounds.min() <= bounds.max())) {
      reject("Clamp has min {} and max {}. Make min the smaller.", bounds.min(), bounds.max());
    }
    return from_formula(name, {}, {bounds.min(), bounds.max()});
  }
  const auto* field = config.GetDescriptor()->FindFieldByName("constant");
  if (field == nullptr) return from_formula(name);
  // The operators with a constant are binary ones, and their names say on which side it goes.
  const Term constant = config.GetReflection()->GetDouble(config, field);
  constexpr std::string_view word = "Constant";
  if (name.starts_with(word)) return from_formula(name.substr(word.size()), {constant});
  name = name == "Scale" ? "Multiply" : name.substr(0, name.size() - word.size());
  return from_formula(name, {}, {constant});
}

std::string describe_saved(unsigned saved) {
  Names kept;
  for (int i = 0; i < saves::max_inputs; ++i) {
    if ((saved & saves::input0 << i) != 0) kept.push_back(fmt::format("input {}", i));
  }
  if ((saved & saves::output) != 0) kept.emplace_back("the output");
  return kept.empty() ? "nothing" : fmt::to_string(fmt::join(kept, " and "));
}

Operator load_operator(LayerScope& layer, const proto::Operator& spec) {
  const auto config = unpack(spec.parameters());
  std::string name(config->GetDescriptor()->name());
  constexpr std::string_view suffix = "Operator";
  if (!name.ends_with(suffix) || name == suffix) {
    reject("'{}' is not an operator. Use a type such as lbann_data.TanhOperator.", name);
  }
  name.resize(name.size() - suffix.size());
  Operator op = make_operator(name, *config);
  const DType from = parse_dtype(spec.input_datatype(), layer.dtype);
  const DType to = parse_dtype(spec.output_datatype(), layer.dtype);
  layer.describe(fmt::format("operator {}({}): {} input(s), {} to {}, gradient needs {}", name,
                             one_line(*config), op.inputs, name_of(from), name_of(to),
                             describe_saved(op.saved)));
  op.apply = [=, inner = op.apply](Values x) {
    for (Value& value : x) value = convert(value, from);
    return convert(inner(x), to);
  };
  return op;
}

/// Each operator takes the result so far, then as many further parents as it needs.
Value operator_layer(LayerScope& layer, const proto::Layer::OperatorLayer& config) {
  if (config.ops().empty()) reject("it has no operator. Add an 'ops' entry.");
  std::vector<Operator> chain;
  std::size_t inputs = 1;
  for (const proto::Operator& spec : config.ops()) {
    inputs += chain.emplace_back(load_operator(layer, spec)).inputs - 1;
  }
  layer.require_inputs(inputs);
  Value y = layer.all_inputs[0];
  int next = 1;
  for (const Operator& op : chain) {
    Values x = {y};
    for (; count_of(x) < op.inputs; ++next) {
      if (layer.all_inputs[next].sample_size() != y.sample_size()) {
        reject("{} and {} differ in size. Make them equal, with a tessellate if need be.",
               layer.show_input(0), layer.show_input(next));
      }
      x.push_back(reshape(layer.all_inputs[next], y.shape()));
    }
    y = op.apply(x);
  }
  return y;
}

}  // namespace

LayerKinds operator_layers() { return {{operator_layer, "a chain of entry-wise operators"}}; }

}  // namespace tilewise
