#pragma once

#include <filesystem>

namespace tilewise {

/// The path of libtilewise. Its plug-ins lie beside it.
std::filesystem::path own_library();

/// A folder of TILEWISE_CACHE, or else of the user's cache folder. It may not exist yet.
std::filesystem::path cache_folder(std::string_view name);

}  // namespace tilewise
