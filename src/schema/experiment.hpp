#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "base/shape.hpp"
#include "proto/experiment.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// An experiment as its files give it, and the line that each of its messages came from.
class Experiment {
 public:
  Experiment() = default;
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;
  ~Experiment() = default;

  /// Merges a file in. It is binary if its path contains "protobin", and otherwise text.
  void merge_file(const std::string& path);
  void merge_text(std::string_view text, const std::string& path);

  /// As in "net.prototext:41", for a message inside `root`. Others get the names of the files.
  std::string where(const ProtoMessage& message) const;

  proto::LbannPB root;
  /// Which of a job's trainers runs it, and how many there are.
  int trainer = 0;
  int trainers = 1;

 private:
  Names paths_;
  std::unordered_map<const ProtoMessage*, std::string> places_;
};

/// Visits the model's callbacks and then the trainer's. Complaints gain the callback's place.
void for_each_callback(const Experiment& experiment,
                       const std::function<void(const proto::Callback&)>& visit);

/// Rejects a file that might be too small for a list of this many bytes of floats or doubles.
void require_room_for_values(Index bytes, const std::string& path);

std::string as_text(const proto::LbannPB& experiment);

/// The contents for a file at `path`: binary or text, by the same rule.
std::string as_file(const proto::LbannPB& experiment, const std::string& path);

}  // namespace tilewise
