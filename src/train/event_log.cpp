#include "train/event_log.hpp"

#include <crc32c/crc32c.h>
#include <unistd.h>
#include <chrono>
#include "proto/events.pb.h"

namespace tilewise {

namespace {

using tilewise_events::Event;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard reads a folder's files in the order of their names.
std::string new_file_in(const std::string& folder) {
  make_folder(folder);
  return fmt::format("{}/events.out.tfevents.{:.6f}.{}", folder, seconds_now(), getpid());
}

Event event_at(Index step) {
  Event event;
  event.set_wall_time(seconds_now());
  event.set_step(step);
  return event;
}

std::string with_checksum(const std::string& bytes) {
  const std::uint32_t masked = std::rotr(crc32c::Crc32c(bytes), 15) + 0xa282ead8;
  return bytes + encode({'u', 4, false}, std::vector<double>{static_cast<double>(masked)});
}

}  // namespace

EventLog::EventLog(const std::string& folder, Index first_step)
    : file_(new_file_in(folder), OpenFile::Access::write) {
  Event event = event_at(0);
  event.set_file_version("brain.Event:2");
  append(event.SerializeAsString());
  event = event_at(first_step);
  event.mutable_session_log()->set_status(tilewise_events::SessionLog::START);
  append(event.SerializeAsString());
}

void EventLog::add(const std::string& tag, Index step, double value) {
  Event event = event_at(step);
  auto& entry = *event.mutable_summary()->add_entries();
  entry.set_tag(tag);
  entry.set_scalar(static_cast<float>(value));
  append(event.SerializeAsString());
}

void EventLog::add(const std::string& tag, Index step, const Image& image) {
  Event event = event_at(step);
  auto& entry = *event.mutable_summary()->add_entries();
  entry.set_tag(tag);
  auto& picture = *entry.mutable_picture();
  picture.set_height(static_cast<int>(image.height));
  picture.set_width(static_cast<int>(image.width));
  picture.set_channels(static_cast<int>(image.channels));
  picture.set_png(as_png(image));
  append(event.SerializeAsString());
}

void EventLog::append(const std::string& event) {
  const std::string record =
      with_checksum(
          encode({'u', 8, false}, std::vector<double>{static_cast<double>(event.size())})) +
      with_checksum(event);
  file_.write(size_, record);
  size_ += std::ssize(record);
}

}  // namespace tilewise
