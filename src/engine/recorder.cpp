#include "engine/recorder.hpp"

#include "base/text.hpp"
#include "ops/checks.hpp"

namespace tilewise {
namespace {

constexpr int graph_format = 1;
/// Reading, copying and printing JSON all recurse.
constexpr int deepest_json = 500;

nlohmann::json parse_json(std::string_view text) {
  try {
    return nlohmann::json::parse(text, [](int depth, auto, auto&) {
      if (depth > deepest_json) reject("the JSON passes the limit of {} levels.", deepest_json);
      return true;
    });
  } catch (const nlohmann::json::exception& error) {
    reject("the graph is not JSON: {}", error.what());
  }
}

/// Requires an object with just these keys.
void check_keys(const nlohmann::json& json, const Names& keys) {
  if (!json.is_object() || json.size() != keys.size() ||
      !std::ranges::all_of(keys, [&](const std::string& key) { return json.contains(key); }))
    reject("it must be an object with the keys {}.", fmt::join(keys, ", "));
}

}  // namespace

GraphRecorder::GraphRecorder(std::string_view stored, const Sizes& sizes, const Mesh& mesh,
                             UnknownSizes unknown, Device device)
    : graph_(mesh) {
  graph_.origins[0].device = device;
  const nlohmann::json json = parse_json(stored);
  const ArgumentReader reader{tensors_, sizes_};
  std::string place = "the graph";
  try {
    if (json.contains("format") && json["format"] != graph_format)
      reject("it has format {}, but this release reads format {}.", json["format"].dump(),
             graph_format);
    check_keys(json, {"format", "sizes", "calls"});
    if (!json["sizes"].is_object() || !json["calls"].is_array())
      reject("its sizes must be an object, and its calls a list.");
    Sizes all;
    for (const auto& size : json["sizes"].items()) reader.read(size.value(), all[size.key()]);
    for (const auto& [name, value] : sizes) {
      if (!all.contains(name) && unknown == UnknownSizes::refuse)
        reject("it has no size '{}'.", name);
      all[name] = value;
    }
    for (const auto& [name, value] : all) define_size(name, value);
    for (const nlohmann::json& each : json["calls"]) {
      place = fmt::format("call {} of the graph", calls_.size());
      check_keys(each, {"op", "arguments"});
      std::string name;
      reader.read(each["op"], name);
      record(name, each["arguments"]);
    }
  } catch (const InputError& error) {
    reject("{}: {}", place, error.what());
  }
}

void GraphRecorder::define_size(const std::string& name, Index value) {
  if (value < 0 || value > max_entries) reject("the size '{}' is {}. Use 0 to 2^48.", name, value);
  if (!sizes_.emplace(name, value).second) reject("the graph already has a size '{}'.", name);
}

std::vector<int> GraphRecorder::call(const std::string& builder, std::string_view arguments) {
  return record(builder, parse_json(arguments));
}

std::vector<int> GraphRecorder::record(const std::string& builder,
                                       const nlohmann::json& arguments) {
  const std::size_t nodes = graph_.nodes.size();
  Values results;
  try {
    results = find_builder(builder)(graph_, {tensors_, sizes_}, arguments);
    for (const Value result : results) check_shape(result.shape());
  } catch (const InputError& error) {
    graph_.nodes.resize(nodes);
    reject("{}: {}", builder, error.what());
  }
  calls_.push_back({{"op", builder}, {"arguments", arguments}});
  tensors_.insert(tensors_.end(), results.begin(), results.end());
  return axis_range(count_of(tensors_) - count_of(results), count_of(tensors_));
}

std::string GraphRecorder::dump() const {
  Names lines;
  for (const nlohmann::json& each : calls_)
    lines.push_back(fmt::format(R"({{"op": {}, "arguments": {}}})", each["op"].dump(),
                                each["arguments"].dump()));
  return fmt::format("{{\"format\": {}, \"sizes\": {}, \"calls\": [\n{}\n]}}\n", graph_format,
                     nlohmann::json(sizes_).dump(), fmt::join(lines, ",\n"));
}

}  // namespace tilewise
