#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.hpp"

namespace tilewise {

/// The whitespace-separated words of `text`.
std::vector<std::string> words(const std::string& text);

/// The integer that all of `text` spells.
std::optional<Index> parse_integer(std::string_view text);

/// The number that all of `text` spells, with a point if it has a fraction.
std::optional<double> parse_number(std::string_view text);

/// Without blanks at either end.
std::string_view trimmed(std::string_view text);

/// Removes the first line, which may end with LF, CRLF or CR, and returns it without that.
std::string_view take_line(std::string_view& text);

/// The contents of a text file without their byte-order mark. It rejects UTF-16 and binary files.
std::string_view utf8_text(std::string_view contents, const std::string& path);

/// With a backslash before each of the `special` letters.
std::string escaped(std::string_view text, std::string_view special);

/// " Did you mean 'x'?" if a candidate is near `word`, else "".
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

/// The size that all of `text` spells, as in "8GiB", "1.5 GB", "512m" or "4096".
std::optional<Index> parse_bytes(std::string_view text);

/// As in "1.5 MiB".
std::string format_bytes(Index bytes);

}  // namespace tilewise
