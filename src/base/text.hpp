#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.hpp"

namespace tilewise {

/// The whitespace-separated words of `text`.
std::vector<std::string> words(const std::string& text);

/// Parses all of `text` as an integer.
std::optional<Index> parse_integer(std::string_view text);

/// Parses all of `text` as a number. The decimal separator is a point.
std::optional<double> parse_number(std::string_view text);

/// Strips leading and trailing whitespace.
std::string_view trimmed(std::string_view text);

/// Removes the first line and returns it without its terminator: LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

/// Strips a text file's byte-order mark. Throws for UTF-16 and binary files.
std::string_view utf8_text(std::string_view contents, const std::string& path);

/// Puts a backslash before each of the `special` characters.
std::string escaped(std::string_view text, std::string_view special);

/// " Did you mean 'x'?" if a candidate is near `word`, else "".
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

/// Parses all of `text` as a byte size, as in "8GiB", "1.5 GB", "512m" or "4096".
std::optional<Index> parse_bytes(std::string_view text);

/// As in "1.5 MiB".
std::string format_bytes(Index bytes);

}  // namespace tilewise
