#include "train/report.hpp"

#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson metrics_of(const Pass& pass, const std::vector<Metric>& metrics) {
  OrderedJson values = OrderedJson::object();
  for (int i = 0; i < count_of(metrics); ++i) values.emplace(metrics[i].name, pass.metric(i));
  return values;
}

OrderedJson as_json(const Pass& pass, const std::vector<Metric>& metrics) {
  return {{"mode", name_of(pass.mode)},
          {"epoch", pass.epoch},
          {"objective", pass.objective()},
          {"metrics", metrics_of(pass, metrics)}};
}

std::string as_text(const OrderedJson& json) {
  return json.dump(1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace

std::string format_pass(const Pass& pass, const std::vector<Metric>& metrics) {
  return as_text(as_json(pass, metrics));
}

std::string format_report(const History& history, const std::vector<Metric>& metrics,
                          const Resources& resources) {
  OrderedJson steps = OrderedJson::array();
  for (const auto [objective, seconds, data_seconds] : history.steps) {
    steps.push_back(
        {{"objective", objective}, {"seconds", seconds}, {"data_seconds", data_seconds}});
  }
  OrderedJson by_mode;
  for (const Mode mode : {Mode::train, Mode::validation, Mode::test}) {
    by_mode[name_of(mode)] = history.last_pass.contains(mode)
                                 ? metrics_of(history.last_pass.at(mode), metrics)
                                 : OrderedJson::object();
  }
  OrderedJson passes = OrderedJson::array();
  for (const Pass& pass : history.finished) passes.push_back(as_json(pass, metrics));
  const OrderedJson report = {
      {"ranks", resources.ranks},
      {"steps", steps},
      {"metrics", by_mode},
      {"passes", passes},
      {"gradient_check",
       {{"entries", history.gradient_entries}, {"failures", history.gradient_failures}}},
      {"planned_bytes", resources.planned_bytes},
      {"compiled_graphs", resources.compiled_graphs},
      {"copied_bytes", resources.copied_bytes}};
  return as_text(report);
}

}  // namespace tilewise
