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

/// As in "1.5 MiB".
std::string format_bytes(Index bytes);

}  // namespace tilewise
