#pragma once

#include "backend/gpu/compiler.hpp"

namespace tilewise::gpu {

/// Runs the first of its recipes that the library has all the convolutions for.
class RecipeKernel final : public Kernel {
 public:
  explicit RecipeKernel(Recipes recipes) : recipes_(std::move(recipes)) {}
  /// For a chain, whose links' times are guessed from their bytes.
  RecipeKernel(Recipe recipe, const Chain& chain);

  /// Enough for any recipe, so that a plan is the same with and without a GPU.
  Index workspace_bytes() const override;
  std::span<const double> link_seconds() const override { return link_bytes_; }
  void run(const Addresses& at) override;

  /// Gives kernels of this kind their launches.
  static void load(std::span<Kernel* const> kernels, Driver& driver, Compiler& compiler,
                   Notices& notices);
  /// Compiles what `load` would need first, and then what it might need besides.
  static void precompile(std::span<Kernel* const> kernels, Compiler& compiler);

 private:
  /// Makes the launches of a recipe that are the library's. Returns false if it lacks one.
  bool choose(int recipe, Driver& driver);

  Recipes recipes_;
  std::vector<double> link_bytes_;
  int chosen_ = 0;
  /// For each action of the chosen recipe.
  std::vector<Launch> launches_;
  std::vector<std::byte*> addresses_;
};

}  // namespace tilewise::gpu
