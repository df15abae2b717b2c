#include "ops/attention.hpp"

#include <numeric>

#include <fmt/ranges.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {
namespace {

/// Each warp owns 16.
constexpr Index block_rows = block_threads / 2;

/// Writes the calls of attention.inc. Address `i` is tensor `i`, and the last is the workspace.
class AttentionWriter {
 public:
  explicit AttentionWriter(const Call& call)
      : call_(call),
        op_(op_of<Attention>(call)),
        settings_(op_.settings),
        batch_(shape_of(call.loops)),
        factor_(call.operands[Attention::values].dtype),
        first_query_(call.loops.back().begin),
        queries_(call.loops.back().size()),
        keys_(extent(Attention::keys, -2)) {
    batch_.pop_back();
    for (int axis = 0; axis < count_of(batch_); ++axis) names_.push_back(fmt::format("b{}", axis));
  }

  Action forward() const {
    const int statistics = result(1);
    const std::string finish = fmt::format(
        "[=](int query, float greatest, float reciprocal) {{\n{} = greatest;\n{} = reciprocal;\n}}",
        entry(statistics, "query", "0"), entry(statistics, "query", "1"));
    return action(
        queries_,
        fmt::format("attend<{}, {}>(pool, first, {}, {}, {}, {}, {}, modify, kept, {});\n",
                    type_name(factor_), tile(), visible_keys(), matrix(Attention::queries),
                    matrix(Attention::keys), matrix(Attention::values), matrix(result(0)), finish));
  }

  /// The gradient of the queries, the keys or the values. That of the queries also fills `slopes`.
  Action backward(int of, const std::optional<View>& slopes) const {
    const bool owns_queries = of == Attention::queries;
    std::array<std::string, 2> sides = {
        matrix(Attention::queries) + ", " + matrix(op_.output_gradient()),
        matrix(Attention::keys) + ", " + matrix(Attention::values)};
    if (!owns_queries) std::swap(sides[0], sides[1]);
    std::string range = fmt::format("0, {}", slopes ? std::to_string(keys_) : visible_keys());
    if (!owns_queries) {
      range = fmt::format(
          "{}, {}",
          settings_.is_causal ? fmt::format("first > {0} ? first - {0} : 0", first_query_) : "0",
          queries_);
    }
    const std::string state = fmt::format(
        "[=](int query) {{ return QueryState{{decoded({}), decoded({}), decoded({})}}; }}",
        entry(op_.statistics(), "query", "0"), entry(op_.statistics(), "query", "1"),
        entry(op_.output_products(), "query", "0"));
    std::string on_slope;
    if (slopes && op_.differentiated) {
      on_slope =
          fmt::format("{} = score.last_fill < {} ? slope : 0;",
                      entry(slopes->layout, call_.tensors(), "query", "key"), *op_.differentiated);
    }
    Action launch = action(
        owns_queries ? queries_ : keys_,
        fmt::format(
            "attend_backward<Gradient::{}, {}, {}>(pool, first, {}, {}, {}, {}, modify, kept, "
            "{}, [=](int query, int key, Score score, float slope) {{ {} }});\n",
            std::array{"queries", "keys", "values"}[of], type_name(factor_), tile(), range,
            sides[0], sides[1], matrix(result(of)), state, on_slope));
    if (slopes) launch.addresses.push_back(slopes->address);
    return launch;
  }

  Shape shape_of_scores() const { return joined(batch_, {queries_, keys_}); }

 private:
  int result(int i) const { return count_of(call_.operands) + i; }
  Index extent(int tensor, int from_end) const {
    return call_.layout(tensor).box.end()[from_end].size();
  }
  Index padded_widths() const {
    return round_up(extent(Attention::keys, -1), 16) + round_up(extent(Attention::values, -1), 16);
  }

  /// The streamed rows of one step. Its scores share the registers with the own rows.
  int tile() const {
    const bool is_wide = padded_widths() > 128;
    if (!is_narrow(factor_)) return is_wide || op_.is_backward ? 16 : 32;
    return op_.is_backward || is_wide ? 32 : 64;
  }

  std::string visible_keys() const {
    if (!settings_.is_causal) return std::to_string(keys_);
    return fmt::format("first + {0} < {1} ? first + {0} : {1}", first_query_ + block_rows, keys_);
  }

  std::string entry(const Layout& layout, int address, const std::string& row,
                    const std::string& column) const {
    const Names at = joined(names_, {row, column});
    Names terms = {"0"};
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.box[axis].size() > 1)
        terms.push_back(fmt::format("I({}) * {}", at[axis], layout.strides[axis]));
    }
    return fmt::format("reinterpret_cast<{}*>(p{})[{}]", type_name(layout.dtype), address,
                       fmt::join(terms, " + "));
  }
  std::string entry(int tensor, const std::string& row, const std::string& column) const {
    return entry(call_.layout(tensor), tensor, row, column);
  }

  std::string matrix(int tensor) const {
    const View view = View::of(call_, tensor);
    const Layout& layout = view.layout;
    const Index width = extent(tensor, -1);
    ensure(width == 1 || layout.strides.back() == 1, "attention's rows have gaps");
    Axes outer = significant(axis_range(0, layout.rank() - 1), layout.shape());
    const Index count = pack_size(layout.dtype, std::gcd(16 / size_of(layout.dtype), width),
                                  view.misalignment, select(layout.strides, outer));
    return fmt::format("Matrix<{}, {}, {}, {}, {}>{{reinterpret_cast<char*>(&{})}}",
                       type_name(layout.dtype), extent(tensor, -2), width, layout.strides.end()[-2],
                       count, entry(tensor, "0", "0"));
  }

  std::string modify() const {
    using enum ScoreModifier::Kind;
    std::string code =
        "const auto modify = [=](T value, int query, int key) {\nScore score{value, -1};\n";
    for (int i = 0; const auto [kind, fill] : settings_.modifiers) {
      const std::string own =
          fmt::format("decoded({})", entry(Attention::first_modifier + i, "query", "key"));
      code += kind == add ? fmt::format("score.value += {};\n", own)
                          : fmt::format("if ({} {} 0) score = {{{}, {}}};\n", own,
                                        kind == fill_where_set ? "!=" : "==", literal(fill), i);
      ++i;
    }
    if (settings_.is_causal)
      code += fmt::format("if (key > query + {}) score.value = T(-HUGE_VAL);\n", first_query_);
    return code + "return score;\n};\n";
  }

  std::string kept() const {
    if (!settings_.dropout) return "const auto kept = [](int, int) { return T(1); };\n";
    Shape whole = call_.types.operand(Attention::queries);
    whole.back() = keys_;
    const Strides strides = row_major_strides(whole);
    std::string first = std::to_string(dot(joined(corner_of(call_.loops), {0}), strides));
    for (int axis = 0; axis < count_of(names_); ++axis)
      first += fmt::format(" + {} * {}", names_[axis], strides[axis]);
    const auto [stream, kept_below, scale] = *settings_.dropout;
    return fmt::format(
        "const I step = *reinterpret_cast<const double*>(p{});\n"
        "const auto kept = [=](int query, int key) {{\n"
        "return uniform_at({}ULL, step, {} + I(query) * {} + key) < {} ? {} : 0;\n}};\n",
        op_.step(), stream.key, first, keys_, literal(kept_below), literal(scale));
  }

  Action action(Index rows, const std::string& body) const {
    const Shape blocks = joined(batch_, {ceil_div(rows, block_rows)});
    const std::string code = fmt::format(
        "using T = float;\nusing I = long long;\n{}const int first = part * {};\n{}{}{}",
        unravel("block", joined(names_, {"part"}), blocks), block_rows, modify(), kept(), body);
    Action launch{
        Routine{code, entries(blocks), tile() * (padded_widths() * size_of(factor_) + 32)}};
    for (int tensor = 0; tensor < call_.tensors(); ++tensor) launch.addresses.push_back({tensor});
    return launch;
  }

  const Call& call_;
  const Attention& op_;
  const AttentionSettings& settings_;
  Shape batch_;
  Names names_;
  DType factor_;
  Index first_query_;
  Index queries_;
  Index keys_;
};

void sum_into(const View& terms, const View& total, const Settings& settings, Recipe& recipe) {
  Sweep sweep(DType::f32, settings);
  Names at;
  for (int axis = 0; axis < terms.layout.rank(); ++axis) {
    const Index extent = terms.layout.box[axis].size();
    at.push_back(total.layout.box[axis].size() < extent ? sweep.reduce(extent)
                                                        : sweep.keep(extent));
  }
  sweep.write(entry_of(total, at), sweep.read(entry_of(terms, at)), Sweep::Fold::sum);
  sweep.append_to(recipe);
}

}  // namespace

Recipe lower_attention(const Call& call, const Settings& settings) {
  const auto& op = op_of<Attention>(call);
  const AttentionWriter writer(call);
  if (!op.is_backward) return {{writer.forward()}};
  Recipe recipe;
  // A bias is shared, so its gradient is a sum over the scores' gradients.
  std::optional<View> slopes;
  if (op.differentiated) {
    const Shape shape = writer.shape_of_scores();
    const Layout layout =
        Layout::dense(DType::f32, whole_box(shape), row_major_order(count_of(shape)));
    slopes = {recipe.reserve(layout.bytes()), layout};
  }
  for (const int of : {Attention::queries, Attention::keys, Attention::values})
    recipe.actions.push_back(writer.backward(of, of == Attention::queries ? slopes : std::nullopt));
  for (const Layout& operand : call.operands) recipe.reread_bytes += 2 * operand.bytes();
  if (slopes) {
    sum_into(*slopes, View::of(call, call.tensors() - 1), settings, recipe);
    recipe.reread_bytes += 2 * slopes->layout.bytes();
  }
  return recipe;
}

}  // namespace tilewise::gpu
