#pragma once

#include "planner/survey.hpp"

namespace tilewise {

/// What a plan has in store for one layer, in one step.
struct LayerForecast {
  /// Its number in the file, or none for the objective.
  std::optional<int> layer;
  std::string name;
  /// Of its output, for a whole run of the graph. It is empty if the output is never computed.
  Shape shape;
  Shape tile;
  /// As in "sample=2,depth=2".
  std::string split;
  /// The name, shape and tile of each weights object that is split.
  std::vector<std::tuple<std::string, Shape, Shape>> weights;
  /// The bytes are those of the rank that sends the most.
  std::vector<Movement> movements;

  Index bytes_sent() const;
};

/// What `tilewise plan` shows.
struct Forecast {
  Arrangement arrangement;
  Index batch;
  std::vector<LayerForecast> layers;
  /// The planned bytes of all ranks, or of the fullest of many.
  std::map<int, Index> peaks;
  Duration step;

  Index peak() const;
};

Forecast forecast(const Survey& survey, const Arrangement& arrangement);

/// The mesh axes that cut something, and the ranks if they are not all of the job's.
std::string describe_split(const Split& split, int job_ranks);

/// The split, and anything that saves memory, in a few words.
std::string summarize(const Arrangement& arrangement, const Model& model);

}  // namespace tilewise
