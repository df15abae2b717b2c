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

/// " Did you mean 'x'?" if a candidate is near `word`, else "".
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

/// The size that all of `text` spells, as in "8GiB", "1.5 GB", "512m" or "4096".
std::optional<Index> parse_bytes(std::string_view text);

/// As in "1.5 MiB".
std::string format_bytes(Index bytes);

}  // namespace tilewise
