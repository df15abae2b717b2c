#include "schema/mode.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace tilewise {
namespace {

constexpr std::array<std::array<std::string_view, 2>, all_modes.size()> spellings = {
    {{"train", "training"},
     {"validation", "validate"},
     {"test", "testing"},
     {"tournament", "tournament"}}};

}  // namespace

std::string_view name_of(Mode mode) { return spellings[static_cast<int>(mode)][0]; }

Mode parse_mode(const std::string& word) {
  for (const Mode mode : all_modes) {
    if (std::ranges::count(spellings[static_cast<int>(mode)], word) > 0) return mode;
  }
  reject("'{}' is not a mode. Use train, validate, test or tournament.", word);
}

std::vector<Mode> parse_modes(const std::string& list) {
  std::vector<Mode> modes;
  for (const std::string& word : words(list)) modes.push_back(parse_mode(word));
  if (modes.empty()) modes.assign(all_modes.begin(), all_modes.end());
  return modes;
}

}  // namespace tilewise
