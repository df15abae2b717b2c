#pragma once

#include <limits>
#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "base/shape.hpp"

namespace tilewise {

/// Counts consecutive objectives that do not improve on the best.
class Patience {
 public:
  explicit Patience(Index misses) : allowed_(misses) {
    if (misses < 0) reject("patience is {}. Use 0 or more.", misses);
  }

  /// True once the count passes the patience.
  bool runs_out(double objective) {
    if (!(objective < best_)) return misses_++ >= allowed_;
    start_from(objective);
    return false;
  }
  void start_from(double best = none) {
    best_ = best < none ? best : none;
    misses_ = 0;
  }

  void save(nlohmann::json& state) const { state["patience"] = {best_, misses_}; }
  void restore(const nlohmann::json& state) {
    std::tie(best_, misses_) = state.at("patience").get<std::pair<double, Index>>();
  }

 private:
  /// JSON has no infinity.
  static constexpr double none = std::numeric_limits<double>::max();

  Index allowed_;
  double best_ = none;
  Index misses_ = 0;
};

}  // namespace tilewise
