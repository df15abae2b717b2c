#include "backend/gpu/tuner.hpp"

#include <fstream>
#include <sstream>

#include "base/draft.hpp"
#include "base/installation.hpp"
#include "base/stopwatch.hpp"
#include "device/toolkit.hpp"

namespace tilewise::gpu {
namespace {

constexpr int timed_plans = 8;
constexpr int timed_runs = 3;

std::optional<int> stored_place(const std::string& key) {
  int place = -1;
  const bool is_read = static_cast<bool>(std::ifstream(cache_folder("engines") / key) >> place);
  return is_read && place >= 0 && place < timed_plans ? std::optional(place) : std::nullopt;
}

}  // namespace

std::string Tuner::key_of(const Convolution& c) const {
  const std::string facts =
      fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", machine_, c.result, name_of(c.dtype),
                  c.shapes, c.strides, c.dilations, c.low_pads, c.high_pads, c.accumulates,
                  c.allows_tf32, c.allows_transforms, c.workspace_bytes);
  return fmt::format("{:016x}", std::hash<std::string>()(facts));
}

int Tuner::fastest(const Convolution& convolution) {
  std::vector<Memory> tensors;
  std::vector<std::byte*> addresses;
  for (int i = 0; i < 4; ++i) {
    const Index bytes = i < 3 ? entries(convolution.shapes[i]) * size_of(convolution.dtype)
                              : convolution.workspace_bytes;
    addresses.push_back(tensors.emplace_back(allocate(driver_, bytes)).get());
    driver_.fill(addresses.back(), std::byte{0}, bytes);
  }
  std::vector<double> seconds;
  for (const ConvolutionPlan& plan : driver_.convolution(convolution, timed_plans)) {
    // The first run loads the kernels.
    plan.launch(addresses);
    driver_.finish();
    Stopwatch watch;
    for (int run = 0; run < timed_runs; ++run) plan.launch(addresses);
    driver_.finish();
    seconds.push_back(watch.lap());
  }
  return static_cast<int>(std::ranges::min_element(seconds) - seconds.begin());
}

void Tuner::keep(const std::string& key, int place) {
  if (stored_place(key) == place) return;
  try {
    std::filesystem::create_directories(cache_folder("engines"));
    write_file(cache_folder("engines") / key, std::to_string(place));
  } catch (const std::runtime_error&) {
    notices_.add("cannot keep tuned convolutions in '{}'; set TILEWISE_CACHE to another folder",
                 cache_folder("engines").string());
  }
}

std::vector<ConvolutionPlan> Tuner::choose(std::span<const Convolution* const> convolutions) {
  std::map<std::string, int> proposed;
  std::string text;
  for (const Convolution* each : convolutions) {
    const std::string key = key_of(*each);
    if (agreed_.contains(key) || proposed.contains(key)) continue;
    const std::optional<int> stored = stored_place(key);
    proposed[key] = stored ? *stored : fastest(*each);
    text += fmt::format("{} {}\n", key, proposed[key]);
  }
  // The lowest rank's proposal wins.
  std::istringstream all(all_gather_(text));
  std::string key;
  for (int place = 0; all >> key >> place;) agreed_.try_emplace(key, place);
  std::vector<ConvolutionPlan> plans;
  for (const Convolution* each : convolutions) {
    key = key_of(*each);
    keep(key, agreed_.at(key));
    plans.push_back(driver_.convolution(*each, agreed_.at(key) + 1).back());
  }
  return plans;
}

}  // namespace tilewise::gpu
