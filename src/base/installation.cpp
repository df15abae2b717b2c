#include "base/installation.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace tilewise {

std::filesystem::path own_library() {
  static const char marker = 0;
  Dl_info library{};
  dladdr(&marker, &library);
  return library.dli_fname;
}

std::filesystem::path cache_folder(std::string_view name) {
  for (const auto& [variable, below] : {std::pair("TILEWISE_CACHE", ""),
                                        {"XDG_CACHE_HOME", "tilewise"},
                                        {"HOME", ".cache/tilewise"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below / name;
  }
  reject("there is no folder for cached {}. Set TILEWISE_CACHE to one.", name);
}

}  // namespace tilewise
