#include <doctest/doctest.h>
#include <numeric>
#include <random>
#include "base/array.hpp"
#include "io/formats/raw.hpp"

namespace tilewise {

namespace {

/// A mock file of doubles that hold their own indices. Reads add their size to `bytes_read`.
Volume numbered(const Shape& shape, Index& bytes_read) {
  const auto read = [&bytes_read](Index offset, std::span<std::byte> target) {
    std::vector<double> values(target.size() / 8);
    std::iota(values.begin(), values.end(), offset / 8);
    std::ranges::copy(std::as_bytes(std::span(values)), target.begin());
    bytes_read += std::ssize(target);
  };
  return raw_volume("", shape, encoding_of(DType::f64), {8 * entries(shape), read}, 0);
}

template <class Entry> Array tabulate(const Shape& shape, Entry entry) {
  Array array(shape);
  for_each_position(shape, [&](const Position& at) { array[at] = entry(at); });
  return array;
}

TEST_CASE("any box of a turned, flipped, framed and reshaped volume has the right entries") {
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](Index low, Index high) {
      return low + static_cast<Index>(random() % (high - low + 1));
    };
    Shape shape = {pick(1, 4), pick(1, 5), pick(1, 5)};
    if (seed % 8 == 0) shape[2] = 700;
    Index ignored = 0;
    Volume subject = numbered(shape, ignored);
    Array expected =
        tabulate(shape, [&](const Position& at) { return dot(at, row_major_strides(shape)); });
    for (int change = 0; change < 3; ++change) {
      const Array before = expected;
      Axes order = {0, 1, 2};
      std::ranges::shuffle(order, random);
      const int axis = order[0];
      if (const Index kind = pick(0, 2); kind == 0) {
        subject = rearranged(subject, order);
        expected = tabulate(subject.shape,
                            [&](const Position& at) { return before[select(at, inverse(order))]; });
      } else if (kind == 1) {
        subject = flipped(subject, axis);
        expected = tabulate(subject.shape, [&](Position at) {
          at[axis] = before.shape[axis] - 1 - at[axis];
          return before[at];
        });
      } else {
        Box frame = whole_box(before.shape);
        frame[axis].begin = pick(-2, before.shape[axis] - 1);
        frame[axis].end = pick(frame[axis].begin + 1, before.shape[axis] + 2);
        subject = framed(subject, frame, -1);
        expected = tabulate(subject.shape, [&](Position at) {
          at[axis] += frame[axis].begin;
          return Interval{0, before.shape[axis]}.contains(at[axis]) ? before[at] : -1;
        });
      }
    }
    shape = expected.shape;
    for (const Shape& view : {shape,
                              {entries(shape)},
                              {shape[2], shape[0] * shape[1]},
                              {shape[0], 1, shape[1] * shape[2]}}) {
      Box box;
      for (const Index extent : view) {
        const Index begin = pick(0, extent - 1);
        box.push_back({begin, pick(begin + 1, extent)});
      }
      std::vector<float> wanted;
      for_each_run(view, box, [&](Interval run) {
        wanted.insert(wanted.end(), expected.values.begin() + run.begin,
                      expected.values.begin() + run.end);
      });
      std::vector<float> found(wanted.size());
      read_reshaped(subject, view, box, std::span(found));
      CHECK(found == wanted);
    }
  }
}

TEST_CASE("a read takes the bytes of its box, and gaps only below a page") {
  const struct {
    const char* why;
    Box box;
    Index entries;
  } cases[] = {
      {"half the depth", {{0, 4}, {0, 16}, {0, 2048}}, Index{4} * 16 * 2048},
      {"half the height", {{0, 8}, {8, 16}, {0, 2048}}, Index{8} * 8 * 2048},
      {"half the width", {{0, 8}, {0, 16}, {1024, 2048}}, Index{8} * 16 * 1024},
      {"a narrow gap", {{2, 3}, {0, 16}, {10, 2048}}, Index{16} * 2048},
  };
  for (const auto& c : cases) {
    CAPTURE(c.why);
    Index bytes = 0;
    numbered({8, 16, 2048}, bytes).values<float>(c.box);
    CHECK(bytes == 8 * c.entries);
  }
}

}  // namespace

}  // namespace tilewise
