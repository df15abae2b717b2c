#include "geometry/pieces.hpp"

#include <ranges>

namespace tilewise {

Pieces::Pieces(Index extent, std::vector<Interval> listed) : Pieces(extent, count_of(listed)) {
  const auto is_even = [&](int part) { return listed[part] == (*this)[part]; };
  if (!std::ranges::all_of(axis_range(0, parts_), is_even)) listed_ = std::move(listed);
}

Interval Pieces::operator[](int part) const {
  const Interval piece = listed_.empty() ? even_piece(extent_, parts_, part) : listed_[part];
  return piece.empty() ? Interval{} : piece;
}

Index Pieces::longest() const {
  if (listed_.empty()) return ceil_div(extent_, parts_);
  return std::ranges::max(listed_, {}, &Interval::size).size();
}

bool Pieces::is_partition() const {
  Index covered = 0;
  for (const Interval piece : listed_) {
    if (piece.empty()) continue;
    if (piece.begin != covered) return false;
    covered = piece.end;
  }
  return listed_.empty() || covered == extent_;
}

std::vector<int> Pieces::overlapping(Interval range) const {
  const auto holder = [&](Index entry) {
    const auto ends_before = [&](int part) {
      return even_piece(extent_, parts_, part).end <= entry;
    };
    const auto parts = std::views::iota(0, parts_);
    return static_cast<int>(std::ranges::partition_point(parts, ends_before) - parts.begin());
  };
  std::vector<int> parts = listed_.empty()
                               ? axis_range(holder(range.begin), holder(range.end - 1) + 1)
                               : axis_range(0, parts_);
  std::erase_if(parts, [&](int part) { return intersect((*this)[part], range).empty(); });
  return parts;
}

}  // namespace tilewise
