#include "train/report.hpp"

#include <nlohmann/json.hpp>

namespace tilewise {

std::string format_report(const History& history, const std::vector<Metric>& metrics, int ranks,
                          Index planned_bytes) {
  using Json = nlohmann::ordered_json;
  Json steps = Json::array();
  for (const auto [objective, seconds, data_seconds] : history.steps) {
    steps.push_back(
        {{"objective", objective}, {"seconds", seconds}, {"data_seconds", data_seconds}});
  }
  Json by_mode;
  for (const Mode mode : {Mode::train, Mode::validation, Mode::test}) {
    Json& values = by_mode[name_of(mode)] = Json::object();
    for (int i = 0; history.last_pass.contains(mode) && i < count_of(metrics); ++i) {
      values.emplace(metrics[i].name, history.last_pass.at(mode).metric(i));
    }
  }
  const Json report = {
      {"ranks", ranks},
      {"steps", steps},
      {"metrics", by_mode},
      {"gradient_check",
       {{"entries", history.gradient_entries}, {"failures", history.gradient_failures}}},
      {"planned_bytes", planned_bytes}};
  return report.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tilewise
