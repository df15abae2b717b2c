#include "io/formats/csv_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include "base/text.hpp"

namespace tilewise {

namespace {

/// The words that pandas reads as missing or as booleans. `parse_number` handles "nan" and "inf".
std::optional<double> value_of_word(const std::string& cell) {
  static const std::map<std::string, double> values = {
      {"", NAN},     {"NA", NAN},       {"N/A", NAN},     {"n/a", NAN},     {"#N/A", NAN},
      {"#NA", NAN},  {"#N/A N/A", NAN}, {"<NA>", NAN},    {"null", NAN},    {"NULL", NAN},
      {"None", NAN}, {"1.#IND", NAN},   {"-1.#IND", NAN}, {"1.#QNAN", NAN}, {"-1.#QNAN", NAN},
      {"True", 1},   {"TRUE", 1},       {"true", 1},      {"False", 0},     {"FALSE", 0},
      {"false", 0}};
  const auto found = values.find(cell);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

/// Replaces the typographic minus sign, spaces and apostrophe with ASCII.
std::string in_ascii(std::string cell) {
  for (const auto& [sign, plain] : {std::pair<std::string_view, std::string_view>{"\u2212", "-"},
                                    {"\u00A0", " "},
                                    {"\u202F", " "},
                                    {"\u2009", " "},
                                    {"\u2019", "'"}}) {
    for (std::size_t at = 0; (at = cell.find(sign, at)) != std::string::npos;)
      cell.replace(at, sign.size(), plain);
  }
  return std::string(trimmed(cell));
}

}  // namespace

Index CsvRow::width() const {
  return cells.rend() - std::find_if(cells.rbegin(), cells.rend(),
                                     [](const std::string& cell) { return !cell.empty(); });
}

std::span<const std::string> CsvRow::cells_from(Index first) const {
  return std::span(cells).first(width()).subspan(std::min(first, width()));
}

std::optional<CsvRow> CsvScanner::next() {
  for (Index separators = 0; !rest_.empty();) {
    CsvRow row{.line = line_, .rest = std::ssize(rest_), .line_of_separators = separators};
    const std::string_view start = rest_;
    row.is_comment =
        start.starts_with('#') && trimmed(start.substr(1, 1)).empty() && !start.starts_with("#\t");
    row.cells = row.is_comment ? CsvScanner(take_line(rest_).substr(1), separator_, 0).take_cells()
                               : take_cells();
    if (!row.is_comment) take_line(rest_);
    ++line_;
    // This is how pandas writes a missing value in a table of one column.
    if (row.cells.size() == 1 && row.width() == 0 && start.starts_with("\"\"")) row.cells = {"NA"};
    if (row.width() > 0) return row;
    if (row.cells.size() > 1 && !row.is_comment && separator_ != ' ') separators = row.line;
  }
  return std::nullopt;
}

std::optional<CsvRow> CsvScanner::next_data() {
  std::optional<CsvRow> row = next();
  while (row && row->is_comment) row = next();
  return row;
}

std::vector<CsvRow> CsvScanner::peek(int count) const {
  std::vector<CsvRow> rows;
  CsvScanner copy = *this;
  for (std::optional<CsvRow> row; count > 0 && (row = copy.next());) {
    count -= row->is_comment ? 0 : 1;
    rows.push_back(*row);
  }
  return rows;
}

bool CsvScanner::take(char letter) {
  if (!rest_.starts_with(letter)) return false;
  rest_.remove_prefix(1);
  return true;
}

std::vector<std::string> CsvScanner::take_cells() {
  std::vector<std::string> cells;
  do {
    cells.push_back(take_cell());
  } while (take(separator_));
  return cells;
}

std::string CsvScanner::take_cell() {
  while (take(' ')) {
  }
  std::string cell;
  // A doubled quote closes one quoted span and opens another. An unclosed quote is a literal.
  for (std::size_t end = 0;
       rest_.starts_with('"') && (end = rest_.find('"', 1)) != std::string_view::npos;) {
    cell += rest_.substr(1, end - 1);
    line_ += std::ranges::count(rest_.substr(0, end), '\n');
    rest_.remove_prefix(end + 1);
    if (rest_.starts_with('"')) cell += '"';
  }
  const auto* end = std::ranges::find_if(
      rest_, [&](char letter) { return letter == separator_ || letter == '\n' || letter == '\r'; });
  cell.append(rest_.begin(), end);
  rest_ = {end, rest_.end()};
  return std::string(trimmed(cell));
}

std::optional<double> parse_cell(std::string cell, char decimal_mark) {
  if (decimal_mark == '.' || cell.find('.') == std::string::npos) {
    if (const std::optional<double> number = parse_number(cell)) return number;
  }
  if (const std::optional<double> value = value_of_word(cell)) return value;
  // A trailing comma is a separator.
  if (cell.size() > 400 || cell.ends_with(',')) return std::nullopt;
  cell = in_ascii(std::move(cell));
  const char* group_marks = decimal_mark == ',' ? ". '" : ", '";
  if (const std::size_t at = cell.find_first_of(group_marks); at != std::string::npos) {
    static const std::regex with_point(R"([-+]?[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*(\.\d*)?)");
    static const std::regex with_comma(R"([-+]?[1-9]\d{0,2}([. '])\d{3}(\1\d{3})*(,\d*)?)");
    if (!std::regex_match(cell, decimal_mark == ',' ? with_comma : with_point)) return std::nullopt;
    const char mark = cell[at];
    std::erase(cell, mark);
  }
  std::ranges::replace(cell, ',', '.');
  return parse_number(cell);
}

}  // namespace tilewise
