#include "io/shared_file.hpp"

#include <cstring>

namespace tilewise {
namespace {

/// A multiple of every page size, and Lustre's usual stripe.
constexpr Index stripe_bytes = Index{1} << 20;

/// All-gathers the ranks' boxes. A box that is empty or repeats a lower rank's becomes `Box()`.
std::vector<Box> gather_boxes(Communicator& ranks, const Box& own, int axes) {
  const Index width = Index{2} * axes;
  std::vector<double> bounds(ranks.size() * width);
  for (Index axis = 0; axis < axes && !own.empty(); ++axis) {
    bounds[ranks.rank() * width + 2 * axis] = static_cast<double>(own[axis].begin);
    bounds[ranks.rank() * width + 2 * axis + 1] = static_cast<double>(own[axis].end);
  }
  ranks.combine_all(bounds, Reduction::sum);
  std::vector<Box> boxes;
  for (auto next = bounds.begin(); next != bounds.end();) {
    Box box(axes);
    for (Interval& side : box) side = {static_cast<Index>(*next++), static_cast<Index>(*next++)};
    boxes.push_back(volume(box) == 0 || std::ranges::count(boxes, box) > 0 ? Box() : box);
  }
  return boxes;
}

/// Decomposes a range of row-major entries into boxes, in order.
std::vector<Box> boxes_of(Interval range, const Shape& shape) {
  const Strides strides = row_major_strides(shape);
  std::vector<Box> boxes;
  while (!range.empty()) {
    Box& box = boxes.emplace_back(whole_box(shape));
    for (int axis = 0;; ++axis) {
      const Index at = range.begin / strides[axis] % shape[axis];
      const Index count = range.begin % strides[axis] == 0
                              ? std::min(range.size() / strides[axis], shape[axis] - at)
                              : 0;
      box[axis] = {at, at + std::max<Index>(count, 1)};
      if (count > 0) break;
    }
    range.begin += volume(box);
  }
  return boxes;
}

/// The nonempty intersections of `box` with `others`.
std::vector<Box> parts_of(const Box& box, const std::vector<Box>& others) {
  std::vector<Box> parts;
  for (const Box& other : others) {
    if (!box.empty() && volume(intersect(box, other)) > 0) parts.push_back(intersect(box, other));
  }
  return parts;
}

}  // namespace

void SharedFile::put_header(std::string_view header) {
  if (ranks_.rank() == first_writer_) write(0, header);
}

void SharedFile::put(const Box& box, const Source& source) {
  const auto& [shape, size, offset] = array_;
  ensure(offset % size == 0, "a stripe would cut an entry");
  const std::vector<Box> boxes = gather_boxes(ranks_, box, count_of(shape));
  Box whole;
  for (const Box& some : boxes) {
    if (!some.empty()) whole = whole.empty() ? some : hull(whole, some);
  }
  if (whole.empty()) return;
  Position last;
  for (const Interval side : whole) last.push_back(side.end - 1);
  const auto stripe_at = [&](const Position& at) {
    return (offset + dot(at, row_major_strides(shape)) * size) / stripe_bytes;
  };
  const Index first = stripe_at(corner_of(whole));
  const int writers = ranks_.size();
  const Index rounds = ceil_div(stripe_at(last) + 1 - first, writers);
  for (Index round = 0; round < rounds; ++round) {
    std::vector<Interval> stripes(writers);
    for (int i = 0; i < writers; ++i) {
      // Writers begin far apart, so that in each round many ranks have something to send.
      const Index stripe = first + i + (round + i * rounds / writers) % rounds * writers;
      stripes[(stripe + first_writer_) % writers] = intersect(
          {(stripe * stripe_bytes - offset) / size, ((stripe + 1) * stripe_bytes - offset) / size},
          Interval{0, entries(shape)});
    }
    put_round(stripes, boxes, whole, source);
  }
}

void SharedFile::put_round(const std::vector<Interval>& stripes, const std::vector<Box>& boxes,
                           const Box& whole, const Source& source) {
  const Shape& shape = array_.shape;
  const Index size = array_.entry_bytes;
  const int rank = ranks_.rank();
  const std::vector<Box> own = boxes_of(stripes[rank], shape);
  std::vector<std::string> outgoing(ranks_.size());
  std::vector<std::string> incoming(ranks_.size());
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    for (const Box& part : parts_of(boxes[rank], boxes_of(stripes[peer], shape)))
      outgoing[peer] += source(part);
    if (peer == rank) continue;
    for (const Box& part : parts_of(boxes[peer], own))
      incoming[peer].append(volume(part) * size, 0);
    if (!outgoing[peer].empty())
      sends.push_back({peer, std::as_writable_bytes(std::span(outgoing[peer]))});
    if (!incoming[peer].empty())
      receives.push_back({peer, std::as_writable_bytes(std::span(incoming[peer]))});
  }
  ranks_.send_and_receive(sends, receives);
  incoming[rank] = std::move(outgoing[rank]);

  const Index first = stripes[rank].begin;
  std::string stripe(stripes[rank].size() * size, 0);
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    const char* next = incoming[peer].data();
    for (const Box& part : parts_of(boxes[peer], own)) {
      for_each_run(shape, part, [&](Interval run) {
        std::memcpy(&stripe[(run.begin - first) * size], next, run.size() * size);
        next += run.size() * size;
      });
    }
  }
  for (const Box& part : parts_of(whole, own)) {
    for_each_run(shape, part, [&](Interval run) {
      write(array_.offset + run.begin * size,
            std::string_view(stripe).substr((run.begin - first) * size, run.size() * size));
    });
  }
}

void SharedFile::write(Index offset, std::string_view bytes) {
  if (fault_) return;
  try {
    (file_ ? *file_ : file_.emplace(path_, OpenFile::Access::write)).write(offset, bytes);
    on_write(offset, bytes);
  } catch (const std::runtime_error&) {
    fault_ = std::current_exception();
  }
}

void SharedFile::check() {
  ranks_.together([&] {
    if (fault_) std::rethrow_exception(fault_);
  });
}

void SharedFile::finish() {
  ranks_.together([&] {
    if (fault_) std::rethrow_exception(fault_);
    if (file_) file_->finish();
  });
}

}  // namespace tilewise
