#include "runtime/trace.hpp"

#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using Json = nlohmann::ordered_json;

/// The category, name and details of a step's event.
Json describe(const Program& program, const Step& step) {
  const std::string& layer = program.origins[step.cause.origin];
  const auto event = [&](std::string_view category, std::string_view what, Json details) {
    details["layer"] = layer;
    const std::string name = layer.empty() ? std::string(what) : fmt::format("{} {}", what, layer);
    return Json{{"cat", category}, {"name", name}, {"args", details}};
  };
  if (const auto* compute = std::get_if<steps::Compute>(&step.action)) {
    if (compute->chain) {
      Json links = Json::array();
      for (int i = 0; i < count_of(compute->causes); ++i) {
        links.push_back({{"operation", compute->chain->links[i].call.op->describe()},
                         {"layer", program.origins[compute->causes[i].origin]}});
      }
      return event("kernel", compute->chain->is_batch() ? "batch" : "chain",
                   {{"links", links}, {"slabs", format_shape(compute->chain->pieces)}});
    }
    const std::string op = compute->call.op->describe();
    return event("kernel", op.substr(0, op.find_first_of(" [")),
                 {{"operation", op}, {"tile", format_shape(shape_of(compute->call.loops))}});
  }
  if (const auto* feed = std::get_if<steps::Feed>(&step.action)) {
    return event("input", "read", {{"field", feed->name}, {"bytes", bytes_of(step.writes)}});
  }
  if (std::holds_alternative<steps::Move>(step.action)) {
    return event("move", fmt::format("move to {}", name_of(program.device(step))),
                 {{"bytes", bytes_of(step.writes)}});
  }
  if (const auto* exchange = std::get_if<steps::Exchange>(&step.action)) {
    return event("message", "exchange",
                 {{"to", exchange->send_peers},
                  {"bytes_sent", bytes_of(step.reads)},
                  {"from", exchange->receive_peers},
                  {"bytes_received", bytes_of(step.writes)}});
  }
  if (const auto* reduce = std::get_if<steps::AllReduce>(&step.action)) {
    return event("message", "all_reduce",
                 {{"ranks", reduce->group.size()}, {"bytes", bytes_of(step.writes)}});
  }
  return event("wait", "wait", Json::object());
}

}  // namespace

Trace::Trace(Communicator& ranks) : ranks_(ranks) {
  events_.reserve(max_events);
  ranks.combine_all(0, Reduction::sum);
  start_ = Clock::now();
}

void Trace::record(const Program& program, int step, Clock::time_point begin) {
  if (!is_full()) events_.push_back({&program, step, begin, Clock::now()});
}

std::string Trace::own_events() const {
  const int rank = ranks_.rank();
  std::string text;
  const auto add = [&](Json event, std::string_view kind, Clock::time_point when) {
    event.update({{"ph", kind},
                  {"pid", rank},
                  {"tid", 0},
                  {"ts", std::chrono::duration<double, std::micro>(when - start_).count()}});
    text += (rank == 0 && text.empty() ? "\n" : ",\n") +
            event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  add({{"name", "process_name"}, {"args", {{"name", fmt::format("rank {}", rank)}}}}, "M", start_);
  std::map<int, Clock::time_point> started;
  Index messages = 0;
  for (const auto& [program, index, begin, end] : events_) {
    const Step& step = program->steps[index];
    Json event = describe(*program, step);
    if (event["cat"] == "message") {
      started[index] = begin;
      event["cat"] = "start";
    }
    event["dur"] = std::chrono::duration<double, std::micro>(end - begin).count();
    add(event, "X", begin);
    // A message gets a track of its own, from its start to the end of the wait for it.
    if (const auto* wait = std::get_if<steps::Wait>(&step.action)) {
      Json flight = describe(*program, program->steps[wait->start]);
      flight["id"] = fmt::format("{}.{}", rank, messages++);
      add(flight, "b", started.at(wait->start));
      add(flight, "e", end);
    }
  }
  return text;
}

void Trace::collect(const std::function<void(std::string_view)>& write) const {
  if (ranks_.rank() == 0) write(R"({"displayTimeUnit": "ms", "traceEvents": [)");
  ranks_.collect(own_events(), write);
  if (ranks_.rank() == 0) write("\n]}\n");
}

}  // namespace tilewise
