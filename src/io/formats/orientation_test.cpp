#include "io/formats/orientation.hpp"

#include <doctest/doctest.h>
#include <numeric>

namespace tilewise {

namespace {

TEST_CASE("a reorientation moves boxes as it moves entries, and its inverse moves them back") {
  const struct {
    const char* from;
    const char* to;
    int space;
    Shape shape;
  } cases[] = {
      {"RAS", "RAS", 3, {2, 3, 4, 5}},    {"RAS", "LPS", 3, {2, 3, 4, 5}},
      {"PIL", "RAS", 3, {2, 5, 3, 4}},    {"RAS", "ILA", 3, {2, 5, 3, 4}},
      {"SLA", "RAS", 2, {2, 3, 5, 4}},    {"", "RAS", 3, {2, 3, 4, 5}},
      {"PIL", "stored", 3, {2, 3, 4, 5}},
  };
  std::vector<double> numbers(120);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Volume source = volume_of("", {2, 3, 4, 5}, numbers);
  const Box box = {{1, 2}, {0, 2}, {1, 4}, {3, 5}};
  for (const auto& c : cases) {
    CAPTURE(std::string(c.from) + " to " + c.to);
    const Reorientation turn = Reorientation::between(c.from, c.to, c.space);
    const Volume turned = turn.apply(source);
    CHECK(turned.shape == c.shape);
    CHECK(turn.apply(source.shape) == c.shape);
    CHECK(std::ranges::is_permutation(turned.values<double>(turn.apply(box, source.shape)),
                                      source.values<double>(box)));
    CHECK(turn.inverse().apply(turned).values<double>(whole_box(source.shape)) == numbers);
  }
}

}  // namespace

}  // namespace tilewise
