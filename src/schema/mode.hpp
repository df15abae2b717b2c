#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tilewise {

enum class Mode : std::uint8_t { train, validation, test, tournament };

inline constexpr std::array all_modes = {Mode::train, Mode::validation, Mode::test,
                                         Mode::tournament};

/// "train", "validation", "test" or "tournament".
std::string_view name_of(Mode mode);

/// Accepts each of the format's spellings, such as "validate" and "testing".
Mode parse_mode(const std::string& word);

/// A whitespace-separated list, where an empty one means all modes.
std::vector<Mode> parse_modes(const std::string& list);

}  // namespace tilewise
