#include "io/dataset.hpp"

#include <algorithm>

namespace tilewise {

Field array_field(StoredArray array, Shape shape, Index skip) {
  const Index row = entries(drop_front(array.shape()));
  const Index bytes = array.held_bytes();
  const auto read = [=, array = std::move(array)](Draw draw, Index first, Entries target) {
    array.read(draw.sample * row + skip + first, target);
  };
  return {std::move(shape), read, bytes};
}

Field one_hot_field(Index classes, std::function<Index(Draw)> label) {
  return {{classes}, [label = std::move(label)](Draw draw, Index first, Entries target) {
            const Index hot = label(draw) - first;
            std::visit(
                [&](auto span) {
                  std::ranges::fill(span, 0);
                  if (0 <= hot && hot < std::ssize(span)) span[hot] = 1;
                },
                target);
          }};
}

Field scaled(Field field, double factor) {
  return {field.shape,
          [factor, read = std::move(field.read)](Draw draw, Index first, Entries target) {
            read(draw, first, target);
            std::visit(
                [&]<class T>(std::span<T> span) {
                  for (T& entry : span) entry *= static_cast<T>(factor);
                },
                target);
          },
          field.held_bytes};
}

}  // namespace tilewise
