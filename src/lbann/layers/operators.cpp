#include "lbann/layers/complex_operators.hpp"
#include "lbann/layers/extension.hpp"
#include "lbann/layers/registry.hpp"
#include "ops/convert.hpp"
#include "ops/softmax.hpp"

namespace tilewise {
namespace {

/// An operator of an experiment, ready to apply.
struct Operator {
  int inputs;
  std::function<Value(const Values&)> apply;
  /// What is saved for the backward pass, as flags from scalar/saves.hpp.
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

/// `name` is the protobuf message's name without "Operator".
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
  // An operator with a constant is a binary one, and its name says which operand is the constant.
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

/// One operator in a layer's chain.
class Link {
 public:
  Link(LayerScope& layer, const proto::Operator& spec) : layer_(layer), spec_(spec) {
    const auto config = unpack(spec.parameters());
    name_ = config->GetDescriptor()->name();
    constexpr std::string_view suffix = "Operator";
    if (!name_.ends_with(suffix) || name_ == suffix)
      reject("'{}' is not an operator. Use a type such as lbann_data.TanhOperator.", name_);
    name_.resize(name_.size() - suffix.size());
    complex_ = find_complex_operator(name_);
    const auto* field = config->GetDescriptor()->FindFieldByName("constant");
    constant_ = field == nullptr ? 0 : config->GetReflection()->GetDouble(*config, field);
    title_ = fmt::format("{}({})", name_, one_line(*config));
    if (const auto* own = settings_as<proto::ExternalOperator>(config.get())) {
      const BoundOperator bound = bind_operator(*own);
      real_ = {bound.inputs, bound.apply};
      title_ = bound.description;
    } else if (complex_ != nullptr && field == nullptr && !Formula::find(name_)) {
      real_.inputs = complex_->inputs;
    } else {
      real_ = make_operator(name_, *config);
      needs_ = ", gradient needs " + describe_saved(real_.saved);
    }
  }

  int inputs() const { return real_.inputs; }

  /// Casts a parent to the layer's type, unless `input_datatype` or `takes_apart` is set.
  Complex from_parent(Complex z) const {
    const bool stays = spec_.input_datatype() != proto::DEFAULT_DATATYPE ||
                       (complex_ != nullptr && complex_->takes_apart);
    return stays ? z : layer_.cast(z, layer_.type);
  }

  Complex apply(std::vector<Complex> arguments) const {
    Values real_parts;
    bool is_complex = false;
    for (Complex& z : arguments) {
      z = layer_.cast(z, type_of(z, spec_.input_datatype()));
      real_parts.push_back(z.re);
      is_complex = is_complex || z.im;
    }
    if (is_complex && complex_ == nullptr)
      reject(
          "the operator {} has no meaning for complex numbers. Take Real or Abs first, or use a "
          "real type.",
          name_);
    const Complex y = is_complex || !real_.apply ? complex_->apply(arguments, constant_)
                                                 : Complex{real_.apply(real_parts)};
    const NumberType result = type_of(y, spec_.output_datatype());
    layer_.describe(fmt::format("operator {}: {} input(s), {} to {}{}", title_, inputs(),
                                name_of(type_of(arguments[0], spec_.input_datatype())),
                                name_of(result), is_complex ? "" : needs_));
    return layer_.cast(y, result);
  }

 private:
  /// Where no type is set, a value stays real or complex, in the layer's precision.
  NumberType type_of(Complex z, proto::DataType set) const {
    return parse_type(set, {layer_.type.stored, static_cast<bool>(z.im)});
  }

  LayerScope& layer_;
  const proto::Operator& spec_;
  std::string name_;
  std::string title_;
  std::string needs_;
  Operator real_{};
  const ComplexOperator* complex_;
  double constant_;
};

/// Each operator takes the result so far, then as many further parents as it needs.
Complex operator_layer(LayerScope& layer, const proto::Layer::OperatorLayer& config) {
  if (config.ops().empty()) reject("it has no operator. Add an 'ops' entry.");
  std::vector<Link> chain;
  std::size_t inputs = 1;
  for (const proto::Operator& spec : config.ops())
    inputs += chain.emplace_back(layer, spec).inputs() - 1;
  layer.require_inputs(inputs);

  const Shape shape = layer.all_inputs[0].shape();
  int next = 0;
  const auto next_parent = [&](const Link& link) {
    const Complex parent{layer.all_inputs[next], layer.imaginary_inputs[next]};
    if (entries(parent.re.shape()) != entries(shape)) {
      reject("{} and {} differ in size. Make them equal, with a tessellate if need be.",
             layer.show_input(0), layer.show_input(next));
    }
    ++next;
    return link.from_parent(each_part(parent, [&](Value part) { return reshape(part, shape); }));
  };
  Complex y = next_parent(chain[0]);
  for (const Link& link : chain) {
    std::vector<Complex> arguments = {y};
    while (count_of(arguments) < link.inputs()) arguments.push_back(next_parent(link));
    y = link.apply(arguments);
  }
  return y;
}

}  // namespace

LayerKinds operator_layers() {
  return {{operator_layer, "a chain of entry-wise operators", Numbers::complex}};
}

}  // namespace tilewise
