#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iterator>
#include <numeric>
#include <regex>
#include <sstream>

#include "base/error.hpp"

namespace tilewise {
namespace {

/// Insertions, deletions, replacements and swaps of neighbours count 1 each.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::optional<Index> parse_integer(std::string_view text) {
  Index value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return line;
}

std::string_view utf8_text(std::string_view contents, const std::string& path) {
  if (contents.substr(0, 4096).find('\0') != std::string_view::npos)
    reject("'{}' is not UTF-8 text. Save it as UTF-8.", path);
  return contents.substr(contents.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) result += '\\';
    result += letter;
  }
  return result;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  const auto distance = [&](const std::string& other) { return edit_distance(word, other); };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  if (nearest == candidates.end() || distance(*nearest) > 1 + word.size() / 4) return "";
  return fmt::format(" Did you mean '{}'?", *nearest);
}

std::optional<Index> parse_bytes(std::string_view text) {
  static const std::regex size(
      R"(\s*(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgtp])(ib|i|b)?|b?)\s*)",
      std::regex::icase);
  std::match_results<std::string_view::iterator> match;
  if (text.size() > 64 || !std::regex_match(text.begin(), text.end(), match, size))
    return std::nullopt;
  double bytes = std::stod(match.str(1));
  if (match[2].matched) {
    // A bare letter is a power of 1024, as in Slurm.
    const bool is_decimal = match.str(3) == "B" || match.str(3) == "b";
    const auto power =
        std::string_view("kmgtp").find(static_cast<char>(std::tolower(match.str(2)[0])));
    bytes *= std::pow(is_decimal ? 1000 : 1024, power + 1);
  }
  return bytes < 0x1p62 ? std::optional(static_cast<Index>(bytes)) : std::nullopt;
}

std::string format_bytes(Index bytes) {
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB", "PiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace tilewise
