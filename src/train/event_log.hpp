#pragma once

#include "base/open_file.hpp"
#include "io/formats/image.hpp"

namespace tilewise {

/// A new file of TensorBoard events in a folder.
class EventLog {
 public:
  /// Purges what earlier runs logged from `first_step` on.
  EventLog(const std::string& folder, Index first_step);

  void add(const std::string& tag, Index step, double value);
  void add(const std::string& tag, Index step, const Image& image);
  /// Fails if a record has not reached the disk.
  void sync() const { file_.sync(); }

 private:
  void append(const std::string& event);

  OpenFile file_;
  Index size_ = 0;
};

}  // namespace tilewise
