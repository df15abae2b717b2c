#include "base/error.hpp"

#include <filesystem>

namespace tilewise {

void internal_error(std::string_view what, std::source_location where) {
  throw std::logic_error(fmt::format("bug in Tilewise at {}:{}: {}",
                                     std::filesystem::path(where.file_name()).filename().string(),
                                     where.line(), what));
}

}  // namespace tilewise
