#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "base/shape.hpp"
#include "proto/experiment.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// An experiment merged from its files, with the source location of each message.
class Experiment {
 public:
  Experiment() = default;
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;
  ~Experiment() = default;

  /// Merges a file in. It is binary if its path contains "protobin", and otherwise text.
  void merge_file(const std::string& path);
  void merge_text(std::string_view text, const std::string& path);

  /// The location of a message inside `root`, as in "net.prototext:41". Otherwise the file names.
  std::string where(const ProtoMessage& message) const;

  proto::LbannPB root;
  /// The index of the trainer that runs this experiment, and the job's number of trainers.
  int trainer = 0;
  int trainers = 1;

 private:
  Names paths_;
  std::unordered_map<const ProtoMessage*, std::string> places_;
};

/// Visits the model's callbacks, then the trainer's. Adds the callback's location to errors.
void for_each_callback(const Experiment& experiment,
                       const std::function<void(const proto::Callback&)>& visit);

/// Throws if `bytes` of floats or doubles might exceed the size limit of the file's format.
void require_room_for_values(Index bytes, const std::string& path);

std::string as_text(const proto::LbannPB& experiment);

/// Serializes an experiment for `path`: binary if the path contains "protobin", otherwise text.
std::string as_file(const proto::LbannPB& experiment, const std::string& path);

}  // namespace tilewise
