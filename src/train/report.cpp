#include "train/report.hpp"

#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using Json = nlohmann::ordered_json;

Json metrics_of(const Pass& pass, const std::vector<Metric>& metrics) {
  Json values = Json::object();
  for (int i = 0; i < count_of(metrics); ++i) values.emplace(metrics[i].name, pass.metric(i));
  return values;
}

Json as_json(const Pass& pass, const std::vector<Metric>& metrics) {
  return {{"mode", name_of(pass.mode)},
          {"epoch", pass.epoch},
          {"objective", pass.objective()},
          {"metrics", metrics_of(pass, metrics)}};
}

std::string as_text(const Json& json) {
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string format_pass(const Pass& pass, const std::vector<Metric>& metrics) {
  return as_text(as_json(pass, metrics));
}

std::string format_report(const History& history, const std::vector<Metric>& metrics, int ranks,
                          Index planned_bytes) {
  Json steps = Json::array();
  for (const auto [objective, seconds, data_seconds] : history.steps) {
    steps.push_back(
        {{"objective", objective}, {"seconds", seconds}, {"data_seconds", data_seconds}});
  }
  Json by_mode;
  for (const Mode mode : {Mode::train, Mode::validation, Mode::test}) {
    by_mode[name_of(mode)] = history.last_pass.contains(mode)
                                 ? metrics_of(history.last_pass.at(mode), metrics)
                                 : Json::object();
  }
  Json passes = Json::array();
  for (const Pass& pass : history.finished) passes.push_back(as_json(pass, metrics));
  const Json report = {
      {"ranks", ranks},
      {"steps", steps},
      {"metrics", by_mode},
      {"passes", passes},
      {"gradient_check",
       {{"entries", history.gradient_entries}, {"failures", history.gradient_failures}}},
      {"planned_bytes", planned_bytes}};
  return as_text(report);
}

}  // namespace tilewise
