#pragma once

#include "lbann/callbacks/callbacks.hpp"
#include "lbann/model_state.hpp"

namespace tilewise {

/// How a job's trainers compete, from an LTFB algorithm or an `ltfb` callback.
struct Tournament {
  enum class Kind : std::uint8_t { pairwise, truncation, evolution };
  struct Criterion {
    int metric;
    bool prefers_high;
  };

  /// None if they do not. It checks the settings.
  static std::optional<Tournament> of(const Model& model, const Data& data, Notices& notices);

  /// All trainers call this, once they have synchronized.
  void hold(Run& run) const;

  Kind kind = Kind::pairwise;
  std::vector<Criterion> criteria;
  ExchangeOptions transfer;
  /// For an exchange through files.
  std::optional<std::string> folder;
  proto::MutationStrategy mutation;
  /// How many trainers survive a truncation, or take part in an evolution.
  Index contenders = 0;
  /// A tournament follows each of this many rounds, or else each `interval` steps.
  Index rounds = 0;
  Index interval = 0;
};

}  // namespace tilewise
