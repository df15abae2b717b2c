#include "commands/plan_formats.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "lbann/model/description.hpp"

namespace tilewise {
namespace {

std::string_view phase_of(const Movement& movement) {
  constexpr std::array names = {"forward", "backward", "update"};
  return names[static_cast<int>(movement.phase)];
}

bool changes_split(const Movement& movement) {
  using enum Movement::Kind;
  return movement.kind == redistribute || movement.kind == gather;
}

/// A line for each of a layer's split weights and kinds of message.
std::string details_of(const LayerReport& row, int ranks) {
  std::vector<std::pair<std::string, Index>> lines;
  for (const Movement& movement : row.movements) {
    std::string text = fmt::format("{}: {} {}", phase_of(movement), name_of(movement.kind),
                                   format_shape(movement.shape));
    if (changes_split(movement)) {
      text += fmt::format(" from {} to {}", describe_split(movement.from, ranks),
                          describe_split(movement.to, ranks));
    }
    auto known = std::ranges::find(lines, text, &std::pair<std::string, Index>::first);
    if (known == lines.end()) known = lines.emplace(known, text, 0);
    known->second += movement.bytes;
  }
  std::string text;
  for (const auto& [name, shape, tile] : row.weights) {
    text +=
        fmt::format("    weights {}: {} of {}\n", name, format_shape(tile), format_shape(shape));
  }
  for (const auto& [line, bytes] : lines)
    text += fmt::format("    {}, {}\n", line, format_bytes(bytes));
  return text;
}

std::string layer_table(const PlanReport& plan) {
  using Cells = std::array<std::string, 5>;
  std::vector<std::pair<Cells, std::string>> rows = {
      {{"Layer", "Output", "Split", "Tile", "Sent"}, ""}};
  for (const LayerReport& row : plan.layers) {
    const bool is_computed = !row.shape.empty();
    rows.push_back(
        {{row.name, is_computed ? format_shape(row.shape) : "-", is_computed ? row.split : "-",
          is_computed ? format_shape(row.tile) : "-", format_bytes(row.bytes_sent())},
         details_of(row, plan.strategy.graph_placement().ranks)});
  }
  std::array<std::size_t, 4> widths{};
  for (const auto& [cells, details] : rows) {
    for (int i = 0; i < count_of(widths); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (const auto& [cells, details] : rows) {
    for (int i = 0; i < count_of(widths); ++i) text += fmt::format("{:<{}}  ", cells[i], widths[i]);
    text += cells.back() + "\n" + details;
  }
  return text;
}

}  // namespace

std::string format_plan(const PlanReport& plan, const Model& model, Index overhead) {
  const int ranks = plan.strategy.placement.ranks;
  std::string text =
      fmt::format("Plan of {} for {} rank(s) ({}) and mini-batches of {}\n\n{}", model.name(),
                  ranks, summarize(plan.strategy, model), plan.batch, layer_table(plan));
  text += "\nTiles are the largest, and bytes are those that the busiest rank sends in a step.\n\n";
  text += count_of(plan.peaks) == ranks ? "Peak memory\n" : "Peak memory of the fullest ranks\n";
  for (const auto [rank, bytes] : plan.peaks)
    text += fmt::format("  rank {}: {}\n", rank, format_bytes(bytes));
  text += fmt::format("  Each takes up to {} more for the program and its data.\n",
                      format_bytes(overhead));
  if (plan.strategy.out_of_core)
    text += fmt::format("Scratch space on disk: {}\n", format_bytes(plan.scratch_bytes));
  if (const auto [launches, bytes, convolution_bytes] = plan.gpu; launches > 0) {
    text += fmt::format("A GPU's step: {} launches, which move {}, {} of it outside convolutions\n",
                        launches, format_bytes(bytes), format_bytes(bytes - convolution_bytes));
  }
  return text + fmt::format("Predicted step: {:.3g} s, of which {:.3g} s is communication",
                            plan.step.total(), plan.step.communicating);
}

std::string plan_as_json(const PlanReport& plan, const Model& model, Index overhead) {
  using OrderedJson = nlohmann::ordered_json;
  OrderedJson layers = OrderedJson::array();
  for (const LayerReport& row : plan.layers) {
    OrderedJson movements = OrderedJson::array();
    for (const Movement& movement : row.movements) {
      movements.push_back({{"phase", phase_of(movement)},
                           {"kind", name_of(movement.kind)},
                           {"shape", movement.shape},
                           {"bytes", movement.bytes}});
    }
    OrderedJson weights = OrderedJson::array();
    for (const auto& [name, shape, tile] : row.weights)
      weights.push_back({{"name", name}, {"shape", shape}, {"tile", tile}});
    layers.push_back({{"name", row.name},
                      {"shape", row.shape},
                      {"split", row.split},
                      {"tile", row.tile},
                      {"split_weights", weights},
                      {"bytes_sent", row.bytes_sent()},
                      {"movements", movements}});
  }
  OrderedJson peaks = OrderedJson::object();
  for (const auto [rank, bytes] : plan.peaks) peaks[std::to_string(rank)] = bytes;
  const OrderedJson report = {{"ranks", plan.strategy.placement.ranks},
                              {"planned_bytes", plan.peak()},
                              {"overhead_bytes", overhead},
                              {"scratch_bytes", plan.scratch_bytes},
                              {"bytes_by_rank", peaks},
                              {"arrangement", summarize(plan.strategy, model)},
                              {"predicted_seconds", plan.step.total()},
                              {"gpu_launches", plan.gpu.launches},
                              {"gpu_bytes", plan.gpu.bytes},
                              {"gpu_convolution_bytes", plan.gpu.convolution_bytes},
                              {"layers", layers}};
  return report.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

std::string plan_as_dot(const PlanReport& plan, const Model& model) {
  std::string text = "digraph plan {\n  node [shape=box, style=filled, colorscheme=set312];\n";
  std::map<std::string, int> colours;
  for (const LayerReport& row : plan.layers) {
    if (!row.layer) continue;
    const int layer = *row.layer;
    std::string label = dot_label(row.name);
    if (!row.shape.empty()) label += fmt::format("\\n{}\\n{}", format_shape(row.shape), row.split);
    if (row.bytes_sent() > 0) label += "\\nsends " + format_bytes(row.bytes_sent());
    const int colour = 1 + colours.emplace(row.split, count_of(colours)).first->second % 12;
    text += fmt::format("  n{} [label=\"{}\", fillcolor={}];\n", layer, label, colour);
    const bool redistributes = std::ranges::any_of(row.movements, [](const Movement& movement) {
      return movement.phase == Phase::forward && changes_split(movement);
    });
    for (const int parent : model.wiring().layers[layer].parents) {
      text += fmt::format("  n{} -> n{}{};\n", parent, layer,
                          redistributes ? " [color=red, penwidth=2]" : "");
    }
  }
  return text + "}\n";
}

}  // namespace tilewise
