// The table of builders. Stored graphs hold these names and those of the parameters, so both stay.

#include <cctype>

#include "engine/builder.hpp"
#include "ops/attention_fusion.hpp"
#include "ops/checks.hpp"
#include "ops/composite.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fourier.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/host_call.hpp"
#include "ops/normalize.hpp"
#include "ops/parameter.hpp"
#include "ops/pool.hpp"
#include "ops/reduce.hpp"
#include "ops/resample.hpp"
#include "ops/reshape.hpp"
#include "ops/scan.hpp"
#include "ops/slice.hpp"
#include "ops/softmax.hpp"
#include "ops/sort.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"

namespace tilewise {
namespace {

using Text = const std::string&;
using OptionalValue = std::optional<Value>;

void check_new_name(const Graph& graph, Text name) {
  for (const Node& node : graph.nodes) {
    const auto* parameter = op_as<Parameter>(node);
    if (parameter != nullptr && parameter->name == name)
      reject("the graph already has an input or a variable '{}'.", name);
  }
}

Value add_input(Graph& graph, Text name, const Shape& shape, DType dtype, bool is_batch) {
  check_new_name(graph, name);
  const Value x = input(graph, name, {dtype, shape});
  graph.hints[x.id()].is_batch = is_batch && !shape.empty();
  return x;
}

Value add_variable(Graph& graph, Text name, const Shape& shape, DType dtype, double initial) {
  check_new_name(graph, name);
  return variable(graph, name, {dtype, shape}, initial);
}

void add_update(Value target, Value value) {
  Graph& graph = target.graph();
  const Variable* state = Producer<Variable>(target).op;
  if (state == nullptr) reject("only a variable can be updated.");
  if (std::ranges::count(graph.updates, target.id(), &Update::variable) > 0)
    reject("'{}' has an update already.", state->name);
  if (value.type() != target.type())
    reject("'{}' is {} of shape {}, but its update is {} of shape {}.", state->name,
           name_of(target.dtype()), target.shape(), name_of(value.dtype()), value.shape());
  graph.update(target, value);
}

void begin_layer(Graph& graph, Text name, int checkpoint) {
  Origin origin = graph.origins[0];
  origin.name = name;
  origin.checkpoint = checkpoint;
  graph.begin_origin(std::move(origin));
}

void require(Graph& /*graph*/, Index a, Text relation, Index b) {
  constexpr std::array relations = {"==", "!=", "<", "<=", ">", ">="};
  const std::array holds = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
  if (!holds[index_among(relations, relation)])
    reject("the calls were recorded for sizes at which {} {} {} would hold.", a, relation, b);
}

Value apply_linear(Value x, Value w) {
  if (x.rank() < 1 || w.rank() != 2)
    reject("the shapes {} and {} are not those of features and a matrix.", x.shape(), w.shape());
  const int inner = x.rank() - 1;
  PerMeshAxis named = batch_axes(inner);
  if (inner == 0) named[sample_axis] = Split::uncut;
  if (inner == 1) named[channel_axis] = inner;
  named[filter_axis] = inner + 1;
  return contract(x, axis_range(0, inner + 1), w, {inner + 1, inner},
                  joined(axis_range(0, inner), {inner + 1}), named);
}

template <Variate Kind> Value draw(Value like, Text stream, Value step) {
  return random(like, RandomStream().named(stream), Kind, convert(step, DType::f64),
                constant(like.graph(), 0, {DType::f64, {}}));
}

Value choose_entries(Value condition, Term a, Term b) {
  const Value branch = a.value ? a.value : b.value;
  if (!branch) reject("'a' or 'b' must be a tensor, which gives the result its type.");
  return where(convert(convert(condition, DType::boolean), branch.dtype()), a, b);
}

/// An empty list stands for the default along every axis.
Windows windows_of(const Shape& size, const Shape& stride, const Shape& padding,
                   const Shape& dilation) {
  Windows windows(size.size());
  const auto set = [&](Index Window::* member, const Shape& values, Index least, const char* what) {
    if (!values.empty() && values.size() != size.size())
      reject("the {} {} needs a number for each of {} spatial axes.", what, values, size.size());
    for (int i = 0; i < count_of(values); ++i) {
      if (values[i] < least || values[i] >= Index{1} << 31)
        reject("the {} {} must be at least {}, and below 2^31.", what, values, least);
      windows[i].*member = values[i];
    }
  };
  set(&Window::size, size, 1, "size");
  set(&Window::stride, stride, 1, "stride");
  set(&Window::pad, padding, 0, "padding");
  set(&Window::dilation, dilation, 1, "dilation");
  return windows;
}

Shape filter_size(Value w) { return drop_front(w.shape(), std::min(first_spatial_axis, w.rank())); }

Values normalization(Value x, const Population& population, OptionalValue scale,
                     OptionalValue bias) {
  Shape most = x.shape();
  for (const int axis : population.axes) most[axis] = 1;
  for (const OptionalValue& factor : {scale, bias}) {
    if (factor && !std::ranges::equal(factor->shape(), most,
                                      [](Index a, Index b) { return a == 1 || a == b; }))
      reject("a scale or bias of shape {} must have the rank of {}, and broadcast to it.",
             factor->shape(), most);
  }
  const auto [y, mean, variance] =
      normalize(x, population, scale.value_or(Value()), bias.value_or(Value()));
  return {y, mean, variance};
}

Values both_parts(Complex z) { return {z.re, imaginary_part(z)}; }

std::string snake_case(std::string_view name) {
  std::string text;
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0 && !text.empty()) text += '_';
    text += static_cast<char>(std::tolower(letter));
  }
  return text;
}

Builder elementwise(Formula formula) {
  const auto apply = [formula](const auto&... terms) {
    const Value y = map(formula, {terms...});
    return formula.is_predicate() ? convert(y, DType::boolean) : y;
  };
  const std::string name = snake_case(formula.name());
  const std::string what = fmt::format("The elementwise operator {}.", formula.name());
  if (formula.arity() == 1) return {name + "(x)", what, [=](Term x) { return apply(x); }};
  if (formula.arity() == 2)
    return {name + "(a, b)", what, [=](Term a, Term b) { return apply(a, b); }};
  return {name + "(a, b, c)", what, [=](Term a, Term b, Term c) { return apply(a, b, c); }};
}

std::vector<Builder> listed_builders() {
  return {
      {R"(input(name, shape, dtype="float32", batch=true))",
       "Data that is new in each run. Axis 0 of a batch counts samples, and the split applies to "
       "it.",
       add_input},
      {R"(variable(name, shape, dtype="float32", initial=0))", "State that lasts from run to run.",
       add_variable},
      {"output(x)", "Makes a tensor the graph's next output.",
       [](Value x) { x.graph().output(x); }},
      {"update(variable, value)", "Replaces a variable's contents at the end of each forward pass.",
       add_update},
      {"layer(name, checkpoint=0)",
       "Names the nodes from here on. Those that share a positive `checkpoint` are recomputed in "
       "the backward pass.",
       begin_layer},
      {"label(x, name)", "Marks the output of a `graph_part` layer.", [](Value, Text) {}},
      {"require(a, relation, b)", "Refuses a replay unless two sizes compare so, as by \"<=\".",
       require},

      {R"(full(value, shape=[], dtype="float32"))", "A tensor with the same number everywhere.",
       [](Graph& graph, Term value, const Shape& shape, DType dtype) {
         if (value.value) reject("the value must be a number. Use 'broadcast' for a tensor.");
         return full(graph, value, {dtype, shape});
       }},
      {R"(iota(length, dtype="int64"))", "The vector 0, 1, 2 and so on.",
       [](Graph& graph, Index length, DType dtype) { return iota(graph, {dtype, {length}}, 0); }},
      {"random_uniform(like, stream, step)",
       "Numbers in (0, 1), which depend on the stream's name, the scalar `step` and their place.",
       draw<Variate::uniform>},
      {"random_normal(like, stream, step)", "The same from the standard normal distribution.",
       draw<Variate::normal>},

      {"convert(x, dtype)", "Floats round toward zero to integers, and integers wrap.", convert},
      {"round_to(x, dtype, rounds_gradient=false)",
       "Float32 with the precision of float16 or bfloat16.", rounded},
      {"stop_gradient(x)", "The same tensor, through which no gradient flows.", stop_gradient},
      {"straight_through(x, source)", "The entries of `x`, whose gradient goes to `source`.",
       straight_through},
      {"custom_gradient(y, inputs, placeholder, gradients)",
       "`y`, whose gradient takes the placeholder's place in computing those of `inputs`.",
       with_traced_gradient},
      {R"(host_call(name, operands, shape, dtype="float32"))",
       "The result of a function that the program has registered, on whole tensors.",
       [](Text name, const Values& operands, const Shape& shape, DType dtype) {
         return host_call(name, operands, {dtype, shape});
       }},
      {"where(condition, a, b)", "`a` where the condition is not zero, and else `b`.",
       choose_entries},

      {"reshape(x, shape)", "The same entries in the same row-major order.", reshape},
      {"transpose(x, axes)", "Axis j of the result is axis `axes[j]` of `x`.", transpose},
      {"broadcast(x, shape)", "Adds leading axes, and repeats along axes of extent 1.", broadcast},
      {"tile(x, shape)", "Repeats `x` to fill a shape of its rank.", tessellate},
      {"slice(x, axis, begin, end)", "The entries in a half-open range.",
       [](Value x, int axis, Index begin, Index end) { return slice(x, axis, {begin, end}); }},
      {"concat(parts, axis)", "Joins tensors along an axis.",
       [](const Values& parts, int axis) {
         const Value whole = whole_of_slices(parts, axis);
         return whole ? whole : concat(parts, axis);
       }},
      {"pad(x, axis, before, after)", "Adds zeros at both ends of an axis.",
       [](Value x, int axis, Index before, Index after) {
         check_axis(x.shape(), axis);
         return pad(x, axis, before, before + x.extent(axis) + after);
       }},
      {"resample(x, axis, rule, extent, before=0, factor=0)",
       "Interpolates or pads an axis to a new extent.",
       [](Value x, int axis, Text rule, Index extent, Index before, double factor) {
         return resample(x, axis,
                         static_cast<Resampling::Rule>(index_among(resampling_rule_names, rule)),
                         extent, before, factor);
       }},
      {"gather(table, indices, axis)",
       "Picks entries along an axis. An index out of range gives 0.",
       [](Value table, Value indices, int axis) { return gather(table, indices, axis); }},
      {"scatter_add(x, indices, axis, shape)", "Adds entries into zeros: the adjoint of `gather`.",
       [](Value x, Value indices, int axis, const Shape& shape) {
         return scatter(x, indices, axis, shape);
       }},
      {"argsort(x)", "The stable ascending order along the last axis, with NaN last.",
       [](Value x) { return convert(sorting_order(x), DType::i64); }},

      {"reduce_sum(x, axes)", "As in all reductions, the axes stay with extent 1.", sum},
      {"reduce_mean(x, axes)", "That of integers is float32.", mean},
      {"reduce_max(x, axes)", "Skips NaN. Entries that tie share the gradient.", max},
      {"reduce_min(x, axes)", "Skips NaN. Entries that tie share the gradient.", min},
      {"reduce_product(x, axis)", "The product along one axis.", product},
      {"argmax(x, axes)", "The row-major index, within the axes, of the first maximum.",
       [](Value x, const Axes& axes) { return convert(argmax(x, axes), DType::i64); }},
      {"cumsum(x, axis, reverse=false)", "The sum of each entry and those before it.", cumsum},
      {"cumprod(x, axis)", "The product of each entry and those before it.", cumprod},
      {"cummax(x, axis)", "The greatest of each entry and those before it.", cummax},
      {"cummax_indices(x, axis)", "Where each entry of `cummax` came from.", cummax_indices},
      {"softmax(x, axes)", "Exponentials that add up to 1 over the axes.",
       [](Value x, const Axes& axes) { return softmax(x, axes); }},
      {"log_softmax(x, axes)", "The logarithm of `softmax`.", log_softmax},
      {"normalize(x, axes, epsilon, scale=null, bias=null)",
       "Returns the normalized tensor, the mean and the biased variance.",
       [](Value x, const Axes& axes, double epsilon, OptionalValue scale, OptionalValue bias) {
         return normalization(x, population_along(x, axes, epsilon), scale, bias);
       }},
      {"group_norm(x, groups, epsilon, scale=null, bias=null)",
       "Normalizes each group of channels of each sample.",
       [](Value x, Index groups, double epsilon, OptionalValue scale, OptionalValue bias) {
         return normalization(x, population_of_groups(x, groups, epsilon), scale, bias)[0];
       }},

      {"contract(a, a_labels, b, b_labels, labels)", "An einsum, whose labels are numbered from 0.",
       [](Value a, const Axes& a_labels, Value b, const Axes& b_labels, const Axes& labels) {
         return fuse_attention(contract(a, a_labels, b, b_labels, labels));
       }},
      {"linear(x, w)", "The last axis times the transpose of `w`, sharded as weights are.",
       apply_linear},
      {"conv(x, w, stride=[], padding=[], dilation=[], groups=1)",
       "Cross-correlation in 1 to 3 spatial axes.",
       [](Value x, Value w, const Shape& stride, const Shape& padding, const Shape& dilation,
          Index groups) {
         return conv(x, w, windows_of(filter_size(w), stride, padding, dilation), groups);
       }},
      {"conv_transpose(x, w, shape, stride=[], padding=[], dilation=[], groups=1)",
       "The adjoint of `conv` on an image of the given shape.",
       [](Value x, Value w, const Shape& shape, const Shape& stride, const Shape& padding,
          const Shape& dilation, Index groups) {
         return conv_transpose(x, w, shape, windows_of(filter_size(w), stride, padding, dilation),
                               groups);
       }},
      {"max_pool(x, size, stride, padding=[])",
       "The first maximum of each window takes its gradient.",
       [](Value x, const Shape& size, const Shape& stride, const Shape& padding) {
         return pool(x, PoolMode::max, windows_of(size, stride, padding, {}));
       }},
      {"average_pool(x, size, stride, padding=[], count_padding=true)", "The mean of each window.",
       [](Value x, const Shape& size, const Shape& stride, const Shape& padding, bool counts) {
         return pool(x, counts ? PoolMode::average : PoolMode::average_inside,
                     windows_of(size, stride, padding, {}));
       }},
      {"fft(real, imaginary, axis, bins)",
       "Both parts of the lowest frequencies. `imaginary` may be null.",
       [](Value real, OptionalValue imaginary, int axis, Index bins) {
         return both_parts(fourier_transform({real, imaginary.value_or(Value())}, axis, bins));
       }},
      {"inverse_fft(real, imaginary, axis, length)", "The inverse of `fft`, times the length.",
       [](Value real, OptionalValue imaginary, int axis, Index length) {
         return both_parts(
             inverse_fourier_transform({real, imaginary.value_or(Value())}, axis, length));
       }},
  };
}

}  // namespace

const std::vector<Builder>& builders() {
  static const std::vector<Builder> table = [] {
    std::vector<Builder> all = listed_builders();
    for (const Formula formula : Formula::all_values()) {
      Builder builder = elementwise(formula);
      if (std::ranges::count(all, builder.name, &Builder::name) == 0)
        all.push_back(std::move(builder));
    }
    return all;
  }();
  return table;
}

}  // namespace tilewise
