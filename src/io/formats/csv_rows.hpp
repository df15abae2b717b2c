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
  /// The number of bytes from the row's start to the end of the file.
  Index rest = 0;
  std::vector<std::string> cells;
  /// The row starts with "# ", like a header or footer of numpy.savetxt. `cells` omits that prefix.
  bool is_comment = false;
  /// The line number of a separator-only row that was skipped before this row, or 0.
  Index line_of_separators = 0;

  /// The number of cells, excluding trailing empty ones.
  Index width() const;
  /// The cells from `first` up to `width()`.
  std::span<const std::string> cells_from(Index first) const;
};

class CsvScanner {
 public:
  /// `line` is the number of the text's first line.
  CsvScanner(std::string_view text, char separator, Index line)
      : rest_(text), separator_(separator), line_(line) {}

  /// Skips empty rows.
  std::optional<CsvRow> next();
  /// Skips empty rows and comments.
  std::optional<CsvRow> next_data();
  /// Returns up to `count` rows, plus any comments among them, without advancing.
  std::vector<CsvRow> peek(int count) const;

 private:
  bool take(char letter);
  std::vector<std::string> take_cells();
  std::string take_cell();

  std::string_view rest_;
  char separator_;
  Index line_;
};

/// Returns NaN for a missing value, and 1 and 0 for true and false. The thousands separator may be
/// a space, an apostrophe, or whichever of '.' and ',' is not `decimal_mark`.
std::optional<double> parse_cell(std::string cell, char decimal_mark);

}  // namespace tilewise
