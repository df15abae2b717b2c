#include "io/fingerprint.hpp"

#include <bit>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;

/// For each field, over all probes.
constexpr Index entry_budget = Index{1} << 22;
constexpr auto time_budget = 4s;
/// Relative to the norm. Data that is computed anew on another machine may round otherwise.
constexpr double tolerance = 1e-5;

/// A random projection of some entries, and their squared norm.
struct Sketch {
  double projection = 0;
  double squares = 0;

  void add(std::span<const double> values, Index probe) {
    // Knuth's linear congruential generator. Checkpoints depend on these weights.
    std::uint64_t state = probe * 0x9E3779B97F4A7C15;
    for (const double value : values) {
      state = state * 6364136223846793005 + 1442695040888963407;
      const double x = std::isfinite(value) ? std::clamp(value, -1e100, 1e100) : -1;
      projection += x * (static_cast<double>(state >> 11) * 0x1p-52 - 1);
      squares += x * x;
    }
  }
};

/// The first, the last, and then ever closer ones between. It goes round again in a small set.
Index place_of_probe(Index probe, Index size) {
  if (probe < 2) return probe * (size - 1);
  const auto parts = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(probe)));
  return size * (2 * (probe - 1) - parts + 1) / parts;
}

Index probe_limit(const Sampler& sampler) {
  const Dataset& dataset = *sampler.dataset();
  // Code may draw from a generator of its own, which only many readings show.
  if (!dataset.is_stable) return 32;
  const Index enough =
      2 * static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(sampler.size())));
  return std::min<Index>(enough, dataset.open ? 256 : 4096);
}

/// For each field, its sketch after 1, 2, 4, ... probes. Fields that a second reading gives
/// otherwise are left out. It stops at `limit` probes, when time is up, or at a sample that fails,
/// which training will report.
Json sketches_of(const Sampler& sampler, Index limit, Index entries_each, bool is_timed) {
  const Dataset& dataset = *sampler.dataset();
  const auto read = [&](Draw draw) {
    std::map<std::string, std::vector<double>> parts;
    for (const auto& [field, part] : dataset.open_stored(draw))
      parts[field] = part.values<double>(central_box(part.shape, entries_each));
    return parts;
  };
  const auto deadline = std::chrono::steady_clock::now() + time_budget;
  std::map<std::string, Sketch> sums;
  std::set<std::string> unrepeatable;
  Json found = Json::object();
  try {
    for (Index probe = 0; probe < limit; ++probe) {
      if (is_timed && probe > 0 && std::chrono::steady_clock::now() > deadline) break;
      const Index place = place_of_probe(probe, sampler.size());
      const Draw draw = sampler.draws(0, {place, place + 1})[0];
      const auto parts = read(draw);
      auto again = dataset.is_stable ? parts : read(draw);
      for (const auto& [field, values] : parts) {
        if (!std::ranges::equal(std::as_bytes(std::span(values)),
                                std::as_bytes(std::span(again[field]))))
          unrepeatable.insert(field);
        sums[field].add(values, probe);
        if (std::has_single_bit(static_cast<std::uint64_t>(probe + 1)))
          found[field].push_back({sums[field].projection, sums[field].squares});
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  for (const std::string& field : unrepeatable) found.erase(field);
  return found;
}

bool differ(const Json& before, const Json& now) {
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
    // The test does not steer training.
    if (mode == Mode::test) continue;
    const Index limit = probe_limit(sampler);
    all[std::string(name_of(mode))] = {
        {"identity", sampler.dataset()->identity},
        {"entries", entry_budget / limit},
        {"sketches", sketches_of(sampler, limit, entry_budget / limit, true)}};
  }
  return all;
}

void require_same_data(const Json& fingerprint, const Data& data) {
  for (const auto& [role, stored] : fingerprint.items()) {
    const Mode mode = parse_mode(role);
    const Sampler& sampler = data.samplers.at(mode);
    if (stored.at("identity") != sampler.dataset()->identity) reject_changed("indices", mode);
    const Json& before = stored.at("sketches");
    if (before.empty()) continue;
    const Json now =
        sketches_of(sampler, Index{1} << (before.front().size() - 1), stored.at("entries"), false);
    for (const auto& [field, sketches] : before.items()) {
      if (now.contains(field) && differ(sketches, now[field])) reject_changed(field, mode);
    }
  }
}

}  // namespace tilewise
