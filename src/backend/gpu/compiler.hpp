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
    /// Those that missed the cache, and those of them that spill registers.
    Index compiled = 0;
    Index spilling = 0;

    /// As in "Kernels for sm_90: 3 compiled, ...".
    std::string describe(int architecture) const {
      return fmt::format(
          "Kernels for sm_{}: {} compiled, {} in the cache already. {} of the new ones spill "
          "registers",
          architecture, compiled, kernels - compiled, spilling);
    }
  };

  /// Keeps references to `toolkit` and `notices`.
  Compiler(const Toolkit& toolkit, int architecture, Notices& notices);

  /// Returns the modules and, for each action, the index of its kernel among the entries of all
  /// modules. Actions with the same code share a kernel.
  std::pair<std::vector<Module>, std::vector<int>> build(std::span<const Action* const> routines);

  /// Of the kernels built so far.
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

}  // namespace tilewise::gpu
