#include "io/formats/csv.hpp"

#include <cmath>
#include <map>
#include <regex>
#include "base/file.hpp"
#include "base/text.hpp"

namespace tilewise {

namespace {

/// How many rows decide the separator and the number of columns.
constexpr int probed_rows = 200;

struct Row {
  Index line = 0;
  /// The bytes from its start to the end of the file.
  Index rest = 0;
  std::vector<std::string> cells;

  /// Without the empty cells at its end.
  Index width() const {
    return cells.rend() - std::find_if(cells.rbegin(), cells.rend(),
                                       [](const std::string& cell) { return !cell.empty(); });
  }
  std::span<const std::string> cells_from(Index first) const {
    return std::span(cells).first(width()).subspan(std::min(first, width()));
  }
};

class Scanner {
 public:
  Scanner(std::string_view text, char separator, Index line)
      : rest_(text), separator_(separator), line_(line) {}

  /// Passes over rows that have nothing in them.
  std::optional<Row> next() {
    while (!rest_.empty()) {
      Row row{line_, std::ssize(rest_)};
      do {
        row.cells.push_back(take_cell());
      } while (take(separator_));
      take_line(rest_);
      ++line_;
      if (row.width() > 0) return row;
    }
    return std::nullopt;
  }

  std::vector<Row> first_rows() const {
    std::vector<Row> rows;
    Scanner copy = *this;
    for (std::optional<Row> row; count_of(rows) < probed_rows && (row = copy.next());)
      rows.push_back(*row);
    return rows;
  }

 private:
  bool take(char letter) {
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string take_cell() {
    while (take(' ')) {
    }
    std::string cell;
    // A doubled quote ends one quoted stretch and begins another. One without its end is a letter.
    for (std::size_t end = 0;
         rest_.starts_with('"') && (end = rest_.find('"', 1)) != std::string_view::npos;) {
      cell += rest_.substr(1, end - 1);
      line_ += std::ranges::count(rest_.substr(0, end), '\n');
      rest_.remove_prefix(end + 1);
      if (rest_.starts_with('"')) cell += '"';
    }
    const auto* end = std::ranges::find_if(rest_, [&](char letter) {
      return letter == separator_ || letter == '\n' || letter == '\r';
    });
    cell.append(rest_.begin(), end);
    rest_ = {end, rest_.end()};
    return std::string(trimmed(cell));
  }

  std::string_view rest_;
  char separator_;
  Index line_;
};

/// NaN for a missing value. The other mark may group digits in threes.
std::optional<double> parse_cell(std::string cell, char decimal_mark) {
  if (cell.empty() || cell == "NA" || cell == "N/A" || cell == "n/a" || cell == "#N/A" ||
      cell == "null")
    return NAN;
  const char group_mark = decimal_mark == ',' ? '.' : ',';
  if (cell.find(group_mark) != std::string::npos) {
    static const std::regex by_commas(R"([-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?)");
    static const std::regex by_points(R"([-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?)");
    if (cell.size() > 64 || !std::regex_match(cell, group_mark == ',' ? by_commas : by_points))
      return std::nullopt;
    std::erase(cell, group_mark);
  }
  std::ranges::replace(cell, ',', '.');
  return parse_number(cell);
}

bool is_number(const std::string& cell) { return parse_cell(cell, '.') || parse_cell(cell, ','); }

char choose_separator(std::string_view text, const CsvSettings& settings) {
  const auto merit = [&](char separator) {
    const std::vector<Row> rows = Scanner(text, separator, 0).first_rows();
    const auto count = [&](bool needs_numbers) {
      return std::ranges::count_if(rows, [&](const Row& row) {
        return row.width() > std::max<Index>(settings.skipped_columns, 1) &&
               (!needs_numbers ||
                std::ranges::all_of(row.cells_from(settings.skipped_columns), is_number));
      });
    };
    return std::pair(count(true), count(false));
  };
  const char stated = settings.separator == 0 ? ',' : settings.separator;
  const char best = std::ranges::max({stated, ',', ';', '\t', ' '}, {}, merit);
  // Only rows of numbers can overrule a setting, or make a space the separator.
  const bool is_clear =
      merit(best).first > 0 ? merit(stated).first == 0 : settings.separator == 0 && best != ' ';
  return is_clear ? best : stated;
}

/// Moves past titles and the header, and returns the number of columns.
Index find_data(Scanner& scanner, const CsvSettings& settings, const std::string& path,
                Notices& notices) {
  const std::vector<Row> rows = scanner.first_rows();
  const auto is_text = [&](const Row& row) {
    return std::ranges::none_of(
        row.cells_from(settings.skipped_columns),
        [](const std::string& cell) { return !cell.empty() && is_number(cell); });
  };
  auto first = std::ranges::find_if_not(rows, is_text);
  if (first == rows.end())
    reject("'{}' has no row of numbers{}. Check separator, skip_rows and skip_cols.", path,
           count_of(rows) == probed_rows ? " among its first 200" : "");
  std::map<Index, int> widths;
  for (const Row& row : std::span(first, rows.end())) ++widths[row.width()];
  const Index columns = std::ranges::max_element(widths, {}, [](const auto& entry) {
                          return std::pair(entry.second, entry.first);
                        })->first;

  // Short rows above a row of text belong to the title, even with a number in them.
  for (auto row = first; row != rows.end() && (is_text(*row) || row->width() < columns); ++row) {
    if (is_text(*row) && row->width() == columns && row + 1 != rows.end()) first = row + 1;
  }
  Index titles = first - rows.begin();
  if (settings.has_header && titles > 0 && 2 * std::prev(first)->width() > columns) {
    --titles;
  } else if (settings.has_header && titles > 0 &&
             std::ranges::all_of(first->cells_from(settings.skipped_columns), is_number)) {
    reject(
        "{}:{}: this could be the header, or a title above a header of numbers. Count titles in "
        "skip_rows, or name every column.",
        path, std::prev(first)->line);
  }
  if (settings.has_header && rows[titles].width() > columns) {
    reject(
        "{}:{}: the header has {} columns, but most rows have values in {}. Fill in the last "
        "column, or remove it.",
        path, rows[titles].line, rows[titles].width(), columns);
  }
  if (titles > 0)
    notices.add("'{}' has a title or header down to line {}, which is skipped", path,
                rows[titles - 1].line);
  for (Index skipped = 0; skipped < titles + (settings.has_header ? 1 : 0); ++skipped)
    scanner.next();
  return columns;
}

/// A mark is ruled out by a number that only the other can explain.
char choose_decimal_mark(Scanner scanner, Index first_column, const std::string& path,
                         const std::function<void()>& after_row) {
  std::map<char, std::string> evidence;
  std::string doubt;
  while (const std::optional<Row> row = scanner.next()) {
    for (const std::string& cell : row->cells_from(first_column)) {
      const bool has_comma = cell.find(',') != std::string::npos;
      if (!has_comma && evidence.contains('.')) continue;
      const bool fits_point = parse_cell(cell, '.').has_value();
      const bool fits_comma = parse_cell(cell, ',').has_value();
      const auto note = [&] { return fmt::format("\"{}\" on line {}", cell, row->line); };
      if (fits_point != fits_comma && !evidence.contains(fits_point ? '.' : ','))
        evidence[fits_point ? '.' : ','] = note();
      if (fits_point && fits_comma && has_comma && doubt.empty()) doubt = note();
    }
    after_row();
  }
  if (evidence.size() > 1)
    reject("'{}' has both decimal marks, in {} and {}. Use one.", path, evidence['.'],
           evidence[',']);
  if (evidence.empty() && !doubt.empty())
    reject("in '{}', the comma of {} may mark decimals or thousands. Set decimal_mark.", path,
           doubt);
  return evidence.contains(',') ? ',' : '.';
}

std::vector<double> numbers_of(const Row& row, Index columns, const CsvSettings& settings,
                               const std::string& path) {
  if (std::ssize(row.cells) < columns || row.width() > columns) {
    reject(
        "{}:{}: it has {} cells, but most rows have {}. Correct the row, or count titles in "
        "skip_rows.",
        path, row.line, row.width(), columns);
  }
  static const std::regex total("(grand |sub)?(totals?|sum):?", std::regex::icase);
  if (settings.skipped_columns > 0 && row.cells[0].size() < 16 &&
      std::regex_match(row.cells[0], total))
    reject("{}:{}: the row \"{}\" looks like a sum and not a sample. Remove or rename it.", path,
           row.line, row.cells[0]);
  std::vector<double> numbers(columns);
  for (Index column = settings.skipped_columns; column < columns; ++column) {
    const std::optional<double> number = parse_cell(row.cells[column], settings.decimal_mark);
    if (!number) {
      reject(
          "{}:{}: \"{:.60}\" in column {}, counted from 0, is not a number. Correct it, or set "
          "has_header, skip_rows or skip_cols.",
          path, row.line, row.cells[column], column);
    }
    numbers[column] = *number;
  }
  return numbers;
}

}  // namespace

CsvTable::CsvTable(const std::string& path, CsvSettings settings, Notices& notices,
                   const std::function<void(Index line, const std::vector<double>&)>& visit)
    : file_(path), settings_(settings) {
  const Bytes file = map_file(path);
  const auto release = [&, rows = Index{0}]() mutable {
    if (++rows % (1 + (Index{1} << 19) / columns_) == 0) release_pages(file);
  };
  std::string_view text = utf8_text(file.text(), path);
  for (Index line = 0; line < settings.skipped_lines && !text.empty(); ++line) take_line(text);
  settings_.separator = choose_separator(text, settings);
  if (settings.separator != 0 && settings.separator != settings_.separator)
    notices.add("'{}' is read with the separator {:?}, since {:?} gives no row of numbers", path,
                settings_.separator, settings.separator);
  Scanner scanner(text, settings_.separator, 1 + settings.skipped_lines);
  columns_ = find_data(scanner, settings_, path, notices);
  if (settings.decimal_mark == 0)
    settings_.decimal_mark = choose_decimal_mark(scanner, settings.skipped_columns, path, release);
  for (auto after_row = release; const std::optional<Row> row = scanner.next(); after_row()) {
    starts_.push_back(std::ssize(file.data) - row->rest);
    visit(row->line, numbers_of(*row, columns_, settings_, path));
  }
  if (starts_.empty())
    reject("'{}' has no row after its header. Add some, or unset has_header.", path);
  starts_.push_back(std::ssize(file.data));
}

std::vector<double> CsvTable::row(Index number) const {
  const std::string text = file_.read(starts_[number], starts_[number + 1] - starts_[number]);
  return numbers_of(Scanner(text, settings_.separator, 0).next().value_or(Row()), columns_,
                    settings_, file_.path());
}

}  // namespace tilewise
