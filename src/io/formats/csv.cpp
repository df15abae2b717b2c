#include "io/formats/csv.hpp"

#include <cmath>
#include <map>
#include <regex>
#include <set>
#include "base/file.hpp"
#include "base/text.hpp"
#include "io/formats/csv_rows.hpp"

namespace tilewise {

namespace {

/// The number of rows used to infer the separator and the number of columns.
constexpr int probed_rows = 200;

using Rows = std::span<const CsvRow>;

bool is_number(const std::string& cell) { return parse_cell(cell, '.') || parse_cell(cell, ','); }

char choose_separator(std::string_view text, const CsvSettings& settings) {
  const auto count = [&](char separator, Index least_width, bool needs_numbers) {
    return std::ranges::count_if(
        CsvScanner(text, separator, 0).peek(probed_rows), [&](const CsvRow& row) {
          return !row.is_comment &&
                 row.width() >= std::max(settings.skipped_columns + 1, least_width) &&
                 (!needs_numbers ||
                  std::ranges::all_of(row.cells_from(settings.skipped_columns), is_number));
        });
  };
  // Commas also occur in numbers and spaces in names, so these separators get less weight.
  const auto merit = [&](char separator) {
    const int weight = separator == ' ' ? 1 : (separator == ',' ? 2 : 4);
    const Index least_width = separator == ';' && settings.decimal_mark == ',' ? 1 : 2;
    return weight * count(separator, least_width, true);
  };
  const char best = std::ranges::max({'\t', ';', '|', ',', ' '}, {}, merit);
  if (settings.separator != 0)
    return count(settings.separator, 1, true) > 0 || merit(best) == 0 ? settings.separator : best;
  if (merit(best) > 0) return best;
  return std::ranges::max({',', ';', '\t'}, {},
                          [&](char separator) { return count(separator, 2, false); });
}

/// Classifies the first rows of a table as titles, header or samples.
class Outline {
 public:
  Outline(Rows rows, const CsvSettings& settings, std::string path)
      : rows_(rows), settings_(settings), path_(std::move(path)) {
    while (first_ < std::ssize(rows_) && !has_values(rows_[first_])) ++first_;
    if (first_ == std::ssize(rows_))
      reject("'{}' has no row of numbers{}. Check separator, skip_rows and skip_cols.", path_,
             count_of(rows_) >= probed_rows ? " among its first 200" : "");
    count_columns();
    pass_titles_with_numbers();
    take_in_samples_without_values();
    find_header();
    require_no_row_index();
  }

  Index columns() const { return columns_; }
  std::vector<std::string> names() const {
    if (!header_) return {};
    return {values(rows_[*header_]).begin(), values(rows_[*header_]).end()};
  }
  /// The number of rows before the first sample. `titles` omits a header declared by `has_header`.
  Index first_sample() const { return first_; }
  Index titles() const { return settings_.has_header == true ? header_.value_or(first_) : first_; }

 private:
  std::span<const std::string> values(const CsvRow& row) const {
    return row.cells_from(settings_.skipped_columns);
  }

  /// "-" and "?" count as values, not column names, so that they are reported as invalid numbers.
  bool has_values(const CsvRow& row) const {
    return !row.is_comment && std::ranges::any_of(values(row), [](const std::string& cell) {
      return cell == "?" || cell == "-" || (!cell.empty() && is_number(cell));
    });
  }

  bool names_columns(const CsvRow& row) const {
    if (!row.is_comment) return !values(row).empty() && 2 * row.width() > columns_;
    return row.width() == columns_ ||
           (row.width() == 1 && std::ssize(words(row.cells[0])) == columns_);
  }

  /// True if the row's cells from `column` on are 0, 1, 2, ..., the default column names of pandas.
  bool counts_columns(const CsvRow& row, Index column) const {
    Index next = 0;
    return row.width() == columns_ && column < columns_ &&
           std::ranges::all_of(
               row.cells_from(column),
               [&](const std::string& cell) { return cell == std::to_string(next++); });
  }

  /// A row's last cells may be empty because values are missing, or because it ends with
  /// separators.
  void count_columns() {
    const auto commonest = [&](const auto& measure) {
      std::map<Index, int> counts;
      for (const CsvRow& row : rows_.subspan(first_))
        counts[measure(row)] += has_values(row) ? 1 : 0;
      return std::ranges::max_element(
                 counts, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); })
          ->first;
    };
    usual_width_ = commonest([](const CsvRow& row) { return row.width(); });
    usual_cells_ = commonest([](const CsvRow& row) { return std::ssize(row.cells); });
    columns_ = usual_width_;
    for (const CsvRow& row : rows_.subspan(first_)) {
      if (has_values(row) && std::ssize(row.cells) == usual_cells_)
        columns_ = std::max(columns_, row.width());
    }
  }

  /// Short rows above a full row of text belong to the title, even with a number in them.
  void pass_titles_with_numbers() {
    for (Index i = first_; i + 1 < std::ssize(rows_); ++i) {
      const CsvRow& row = rows_[i];
      if (has_values(row) && row.width() >= usual_width_) break;
      if (!has_values(row) && !row.is_comment && row.width() >= columns_) first_ = i + 1;
    }
  }

  /// Samples with no values after the skipped columns would otherwise be taken for titles.
  void take_in_samples_without_values() {
    Index start = first_;
    for (; start > 0; --start) {
      const CsvRow& row = rows_[start - 1];
      if (row.is_comment || !values(row).empty() || std::ssize(row.cells) < columns_) break;
    }
    if (start == first_) return;
    if ((start > 0 && names_columns(rows_[start - 1])) || settings_.has_header == false) {
      first_ = start;
    } else if (!settings_.has_header && !has_index_header(rows_[first_])) {
      reject(
          "{}:{}: this could be a title, or a sample whose values are all missing. Count titles in "
          "skip_rows, or set has_header: false.",
          path_, rows_[start].line);
    }
  }

  /// As in ",0,1,2", where the column of the row index has no name.
  bool has_index_header(const CsvRow& row) const {
    return row.cells[0].empty() && counts_columns(row, 1);
  }

  /// The first row's values if all are integers, at least three rows follow, and none of those
  /// holds only integers. Otherwise empty.
  std::vector<Index> lone_integers() const {
    const auto integers_in = [&](const CsvRow& row) {
      std::vector<Index> numbers;
      for (const std::string& cell : values(row)) {
        if (const std::optional<Index> number = parse_integer(cell)) numbers.push_back(*number);
      }
      return numbers.size() == values(row).size() ? numbers : std::vector<Index>();
    };
    const Rows others = rows_.subspan(first_ + 1);
    const bool is_alone = std::ranges::all_of(
        others, [&](const CsvRow& row) { return row.is_comment || integers_in(row).empty(); });
    return is_alone && others.size() >= 3 ? integers_in(rows_[first_]) : std::vector<Index>();
  }

  /// Detects a header of ascending integers, such as wavelengths or years.
  bool has_ascending_header() const {
    const std::vector<Index> numbers = lone_integers();
    return numbers.size() >= 3 &&
           std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end();
  }

  /// Below names that repeat, pandas writes the next level of a MultiIndex.
  void require_one_level(const CsvRow& header) const {
    const std::span<const std::string> names = values(header);
    if (std::ranges::adjacent_find(names) != names.end() && !lone_integers().empty())
      reject(
          "{}:{}: this could be a sample, or a second row of the header. Count the header's rows "
          "in skip_rows, and set has_header: false.",
          path_, rows_[first_].line);
  }

  void find_header() {
    const CsvRow& row = rows_[first_];
    const Index skipped = settings_.skipped_columns;
    const bool is_numbered =
        counts_columns(row, 0) || (skipped + 1 < columns_ && counts_columns(row, skipped));
    Index above = first_ - 1;
    while (above > 0 && rows_[above].is_comment && !names_columns(rows_[above])) --above;
    if (settings_.has_header == false) return;
    if (above >= 0 && names_columns(rows_[above])) {
      header_ = above;
      require_one_level(rows_[above]);
    } else if (settings_.has_header == true || (has_index_header(row) && skipped > 0)) {
      if (first_ > 0 && !is_numbered && !has_index_header(row) &&
          std::ranges::all_of(values(row), is_number))
        reject(
            "{}:{}: this could be the header, or a title above a header of numbers. Count titles "
            "in skip_rows, or name every column.",
            path_, rows_[first_ - 1].line);
      header_ = first_++;
    } else if (is_numbered || has_index_header(row) || has_ascending_header()) {
      reject(
          "{}:{}: this could be a sample, or a header of column numbers as pandas writes it. Set "
          "has_header to true or false.",
          path_, row.line);
    }
    if (!header_ || rows_[*header_].is_comment) return;
    const Index width = rows_[*header_].width();
    if (usual_width_ <= width && width <= usual_cells_) columns_ = width;
    if (width > columns_ && settings_.has_header == true)
      reject("{}:{}: the header has {} columns, but most rows have {}. Make them agree.", path_,
             rows_[*header_].line, width, columns_);
  }

  /// Row numbers would leak the order of the samples into the model.
  void require_no_row_index() const {
    if (!header_ || settings_.skipped_columns > 0 || !rows_[*header_].cells[0].empty()) return;
    std::set<Index> numbers;
    for (const CsvRow& row : rows_.subspan(first_)) {
      const std::optional<Index> number = parse_integer(row.cells[0]);
      if (!row.is_comment && !(number && numbers.insert(*number).second)) return;
    }
    reject(
        "{}:{}: column 0 has no name, like the row index that pandas writes. Set skip_cols: 1, or "
        "name the column.",
        path_, rows_[*header_].line);
  }

  Rows rows_;
  CsvSettings settings_;
  std::string path_;
  Index first_ = 0;
  std::optional<Index> header_;
  Index columns_ = 0;
  Index usual_width_ = 0;
  Index usual_cells_ = 0;
};

/// Moves past titles and the header, and returns the number of columns and their names.
std::pair<Index, std::vector<std::string>> find_data(CsvScanner& scanner,
                                                     const CsvSettings& settings,
                                                     const std::string& path, Notices& notices) {
  const std::vector<CsvRow> rows = scanner.peek(probed_rows);
  const Outline outline(rows, settings, path);
  if (outline.titles() > 0)
    notices.add("'{}' has a title or header down to line {}, which is skipped", path,
                rows[outline.titles() - 1].line);
  for (Index skipped = 0; skipped < outline.first_sample(); ++skipped) scanner.next();
  return {outline.columns(), outline.names()};
}

/// Infers the decimal mark from numbers that parse with only one of the two marks. A number such as
/// 1.234 is ambiguous only if the separator is a semicolon, which suggests decimal commas.
char choose_decimal_mark(CsvScanner scanner, const CsvSettings& settings, const std::string& path,
                         const std::function<void()>& after_row) {
  std::map<char, std::string> evidence;
  std::string doubt;
  while (const std::optional<CsvRow> row = scanner.next_data()) {
    for (const std::string& cell : row->cells_from(settings.skipped_columns)) {
      const bool has_comma = cell.find(',') != std::string::npos;
      if (!has_comma && evidence.contains('.')) continue;
      const std::optional<double> by_point = parse_cell(cell, '.');
      const std::optional<double> by_comma = parse_cell(cell, ',');
      const bool fits_point = by_point.has_value();
      const bool fits_comma = by_comma.has_value();
      const auto note = [&] { return fmt::format("\"{}\" on line {}", cell, row->line); };
      if (fits_point != fits_comma && !evidence.contains(fits_point ? '.' : ','))
        evidence[fits_point ? '.' : ','] = note();
      const bool is_in_doubt = by_point && by_comma && std::islessgreater(*by_point, *by_comma) &&
                               (has_comma || settings.separator == ';');
      if (is_in_doubt && doubt.empty()) doubt = note();
    }
    after_row();
  }
  if (evidence.size() > 1)
    reject("'{}' has both decimal marks, in {} and {}. Use one.", path, evidence['.'],
           evidence[',']);
  if (evidence.empty() && !doubt.empty())
    reject("in '{}', the comma or point of {} may mark decimals or thousands. Set decimal_mark.",
           path, doubt);
  return evidence.contains(',') ? ',' : '.';
}

std::vector<double> numbers_of(const CsvRow& row, Index columns, const CsvSettings& settings,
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
  if (file.text().starts_with("\x1f\x8b") || file.text().starts_with("PK\x03\x04"))
    reject("'{}' is compressed, or is a workbook. Unpack it, or save it as CSV.", path);
  std::string_view text = utf8_text(file.text(), path);
  for (Index line = 0; line < settings.skipped_lines && !text.empty(); ++line) take_line(text);
  settings_.separator = choose_separator(text, settings);
  if (settings.separator != 0 && settings.separator != settings_.separator)
    notices.add("'{}' is read with the separator {:?}, since {:?} gives no row of numbers", path,
                settings_.separator, settings.separator);
  CsvScanner scanner(text, settings_.separator, 1 + settings.skipped_lines);
  std::tie(columns_, names_) = find_data(scanner, settings_, path, notices);
  if (settings.decimal_mark == 0)
    settings_.decimal_mark = choose_decimal_mark(scanner, settings_, path, release);
  for (auto after_row = release; const std::optional<CsvRow> row = scanner.next_data();
       after_row()) {
    if (row->line_of_separators > 0 && !starts_.empty())
      reject(
          "{}:{}: this could be a blank row, or a sample whose values are all missing. Remove it, "
          "or write NA in its cells.",
          path, row->line_of_separators);
    starts_.push_back(std::ssize(file.data) - row->rest);
    visit(row->line, numbers_of(*row, columns_, settings_, path));
  }
  if (starts_.empty())
    reject("'{}' has no row after its header. Add some, or unset has_header.", path);
  starts_.push_back(std::ssize(file.data));
}

std::vector<double> CsvTable::row(Index number) const {
  const std::string text = file_.read(starts_[number], starts_[number + 1] - starts_[number]);
  return numbers_of(CsvScanner(text, settings_.separator, 0).next().value_or(CsvRow()), columns_,
                    settings_, file_.path());
}

}  // namespace tilewise
