#include "data/fingerprint.hpp"

#include <bit>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;

/// The most entries read per field, over all probes.
constexpr Index entry_budget = Index{1} << 22;
constexpr auto time_budget = 4s;
/// Relative to the norm. Data recomputed on another machine may round differently.
constexpr double tolerance = 1e-5;

double sane(double x) { return std::isfinite(x) ? std::clamp(x, -1e100, 1e100) : -1; }

/// A random projection of some entries, and their squared norm.
struct Sketch {
  double projection = 0;
  double squares = 0;

  void add(std::span<const double> values, Index probe) {
    // Knuth's linear congruential generator. Checkpoints depend on these weights.
    std::uint64_t state = probe * 0x9E3779B97F4A7C15;
    for (const double x : values) {
      state = state * 6364136223846793005 + 1442695040888963407;
      projection += x * (static_cast<double>(state >> 11) * 0x1p-52 - 1);
      squares += x * x;
    }
  }
};

/// Probes the first sample, then the last, then bisects. Positions repeat in a small data set.
Index place_of_probe(Index probe, Index size) {
  if (probe < 2) return probe * (size - 1);
  const auto parts = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(probe)));
  return size * (2 * (probe - 1) - parts + 1) / parts;
}

Index probe_limit(const Sampler& sampler) {
  const Dataset& dataset = *sampler.dataset();
  // User code may have its own random generator, which takes many reads to detect.
  if (!dataset.is_stable) return 32;
  const Index enough =
      2 * static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(sampler.size())));
  return std::min<Index>(enough, dataset.open ? 256 : 4096);
}

/// A statistic that is invariant to flips and insensitive to noise.
double level_of(std::span<const double> values) {
  double sum = 0;
  for (const double x : values) sum += x + 2 * std::abs(x);
  return sum / static_cast<double>(values.size());
}

/// Returns each field's `sketches` after 1, 2, 4, ... probes, unless its repeated reads differ. For
/// samples from user code, `levels` has each probe's minimum and maximum over three reads. Stops at
/// `limit` probes, at the deadline, or at a failing sample, which training will report.
Json take_probes(const Sampler& sampler, Index limit, Index entries_each, bool is_timed) {
  const Dataset& dataset = *sampler.dataset();
  const auto deadline = std::chrono::steady_clock::now() + time_budget;
  std::map<std::string, Sketch> sums;
  std::set<std::string> unrepeatable;
  Json sketches = Json::object();
  Json levels = Json::object();
  Index probe = 0;
  try {
    for (; probe < limit; ++probe) {
      if (is_timed && probe > 0 && std::chrono::steady_clock::now() > deadline) break;
      const Index place = place_of_probe(probe, sampler.size());
      std::map<std::string, std::vector<std::vector<double>>> readings;
      for (int i = 0; i < (dataset.is_stable ? 1 : 3); ++i) {
        for (const auto& [field, part] :
             dataset.open_stored(sampler.draws(0, {place, place + 1})[0]))
          readings[field].push_back(part.values<double>(central_box(part.shape, entries_each)));
      }
      for (auto& [field, all] : readings) {
        for (std::vector<double>& values : all)
          std::ranges::transform(values, values.begin(), sane);
        if (std::ranges::count(all, all[0]) < std::ssize(all)) unrepeatable.insert(field);
        sums[field].add(all[0], probe);
        if (std::has_single_bit(static_cast<std::uint64_t>(probe + 1)))
          sketches[field].push_back({sums[field].projection, sums[field].squares});
        if (all.size() == 3)
          levels[field].push_back(
              std::minmax({level_of(all[0]), level_of(all[1]), level_of(all[2])}));
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  for (const std::string& field : unrepeatable) sketches.erase(field);
  return {{"probes", probe}, {"entries", entries_each}, {"sketches", sketches}, {"levels", levels}};
}

/// True if more probes differ than random augmentation explains. Under an augmentation applied with
/// probability 1/2, two sets of three reads of one sample are far apart about once in 32 times.
bool levels_differ(const Json& before, const Json& now) {
  const std::size_t common = std::min(before.size(), now.size());
  std::size_t apart = 0;
  double chance = 1;
  for (std::size_t i = 0; i < common; ++i) {
    const auto [low, high] = before[i].get<std::pair<double, double>>();
    const auto [new_low, new_high] = now[i].get<std::pair<double, double>>();
    const double spread = std::max(high - low, new_high - new_low);
    if (std::max(new_low - high, low - new_high) <= 4 * spread + tolerance * high) continue;
    chance *= static_cast<double>(common - apart) / static_cast<double>(32 * (apart + 1));
    ++apart;
  }
  return chance < 1e-4;
}

bool sketches_differ(const Json& before, const Json& now) {
  const std::size_t common = std::min(before.size(), now.size());
  const auto [first, squares] = before[common - 1].get<std::pair<double, double>>();
  return std::abs(first - now[common - 1][0].get<double>()) > tolerance * std::sqrt(squares);
}

[[noreturn]] void reject_changed(std::string_view what, Mode mode) {
  reject(
      "the data has changed since: the {} data has other {}. Choose another folder for other data, "
      "or pass --allow-changed-data to resume all the same.",
      name_of(mode), what);
}

}  // namespace

Box central_box(const Shape& shape, Index limit) {
  Shape size = shape;
  while (entries(size) > std::max<Index>(limit, 1)) {
    Index& longest = *std::ranges::max_element(size);
    longest = ceil_div(longest, 2);
  }
  Box box;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    const Index begin = (shape[axis] - size[axis]) / 2;
    box.push_back({begin, begin + size[axis]});
  }
  return box;
}

Json outline_of(const Data& data) {
  Json samples = Json::object();
  for (const auto& [mode, sampler] : data.samplers)
    samples[std::string(name_of(mode))] = sampler.size();
  return {{"shapes", data.fields}, {"samples", samples}};
}

Json fingerprint_of(const Data& data) {
  Json all = Json::object();
  for (const auto& [mode, sampler] : data.samplers) {
    // Test data does not affect training.
    if (mode == Mode::test) continue;
    const Index limit = probe_limit(sampler);
    Json& own = all[std::string(name_of(mode))];
    own = take_probes(sampler, limit, entry_budget / limit, true);
    own["identity"] = sampler.dataset()->identity;
  }
  return all;
}

void require_same_data(const Json& fingerprint, const Data& data) {
  for (const auto& [role, stored] : fingerprint.items()) {
    const Mode mode = parse_mode(role);
    const Sampler& sampler = data.samplers.at(mode);
    if (stored.at("identity") != sampler.dataset()->identity) reject_changed("indices", mode);
    const Json now = take_probes(sampler, stored.at("probes"), stored.at("entries"), false);
    for (const auto& [key, differ] :
         {std::pair("sketches", &sketches_differ), {"levels", &levels_differ}}) {
      for (const auto& [field, before] : stored.at(key).items()) {
        if (now[key].contains(field) && differ(before, now[key][field]))
          reject_changed(field, mode);
      }
    }
  }
}

}  // namespace tilewise
