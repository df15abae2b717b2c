#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>
#include "base/shape.hpp"

namespace tilewise {

/// The cells of one row of a table, without their quotes and the blanks around them.
struct CsvRow {
  Index line = 0;
  /// The bytes from its start to the end of the file.
  Index rest = 0;
  std::vector<std::string> cells;
  /// It begins with "# ", as the headers and footers of numpy.savetxt do. The cells follow that.
  bool is_comment = false;
  /// The line of a row of just separators that was passed over before it, or 0.
  Index line_of_separators = 0;

  /// Without the empty cells at its end.
  Index width() const;
  /// Up to its `width`.
  std::span<const std::string> cells_from(Index first) const;
};

class CsvScanner {
 public:
  /// `line` is the number of the text's first line.
  CsvScanner(std::string_view text, char separator, Index line)
      : rest_(text), separator_(separator), line_(line) {}

  /// Passes over rows that have nothing in them.
  std::optional<CsvRow> next();
  /// The same, and it passes over comments too.
  std::optional<CsvRow> next_data();
  /// The next rows, up to `count` besides comments. It does not move.
  std::vector<CsvRow> peek(int count) const;

 private:
  bool take(char letter);
  std::vector<std::string> take_cells();
  std::string take_cell();

  std::string_view rest_;
  char separator_;
  Index line_;
};

/// NaN for a missing value, and 1 and 0 for true and false. The other mark, a space or an
/// apostrophe may group digits in threes.
std::optional<double> parse_cell(std::string cell, char decimal_mark);

}  // namespace tilewise
