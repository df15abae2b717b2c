#pragma once

#include <filesystem>

#include "backend/gpu/recipe.hpp"
#include "base/context.hpp"

namespace tilewise::gpu {

/// Kernels that are compiled together.
struct Module {
  std::string binary;
  std::vector<Entry> entries;
};

/// Compiles routines for one architecture, and caches the binaries on disk.
class Compiler {
 public:
  struct Counts {
    Index kernels = 0;
    Index compiled = 0;
  };

  /// Keeps references to `toolkit` and `notices`.
  Compiler(const Toolkit& toolkit, int architecture, std::filesystem::path cache, Notices& notices)
      : toolkit_(toolkit),
        architecture_(architecture),
        cache_(std::move(cache)),
        notices_(notices) {}

  /// Returns the modules and, for each action, the index of its kernel among the entries of all
  /// modules. Actions with the same code share a kernel.
  std::pair<std::vector<Module>, std::vector<int>> build(std::span<const Action* const> routines);

  /// The number of kernels built so far, and how many of them missed the cache.
  Counts counts() const { return counts_; }

 private:
  std::string key_of(const std::string& source) const;
  std::filesystem::path path_of(const std::string& key) const;
  std::optional<std::string> recall(const std::string& key) const;
  void keep(const std::string& key, const std::string& binary);

  const Toolkit& toolkit_;
  int architecture_;
  std::filesystem::path cache_;
  Notices& notices_;
  Counts counts_;
};

/// The `kernels` folder in TILEWISE_CACHE, or else in the user's cache folder.
std::filesystem::path default_cache();

}  // namespace tilewise::gpu
