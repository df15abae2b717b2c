#pragma once

#include "backend/gpu/compiler.hpp"
#include "backend/gpu/tuner.hpp"

namespace tilewise::gpu {

/// Runs the first of its recipes whose convolutions the library all supports.
class RecipeKernel final : public Kernel {
 public:
  explicit RecipeKernel(Recipes recipes) : recipes_(std::move(recipes)) {}
  /// For a chain. The links' times are estimated from their sizes in bytes.
  RecipeKernel(Recipe recipe, const Chain& chain);

  /// Enough for any recipe, so that a plan is the same with and without a GPU.
  Index workspace_bytes() const override;
  std::span<const double> link_seconds() const override { return link_bytes_; }
  Index launches() const override { return std::ssize(recipes_[chosen_].actions); }
  Index reread_bytes() const override { return recipes_[chosen_].reread_bytes; }
  /// cuDNN's, as its heuristics have chosen them.
  const std::vector<int>& engines() const { return engines_; }
  void run(const Addresses& at) override;

  /// Compiles and loads `kernels`, which must all be `RecipeKernel`s.
  static void load(std::span<Kernel* const> kernels, Driver& driver, Compiler& compiler,
                   Notices& notices, Tuner* tuner);
  /// Compiles the preferred recipes, and then the fallbacks that `load` might need.
  static void precompile(std::span<Kernel* const> kernels, Compiler& compiler);

 private:
  /// Creates a recipe's library launches. Returns false if the library does not support one.
  bool choose(int recipe, Driver& driver, Notices& notices);
  static void tune(std::span<Kernel* const> kernels, Tuner& tuner);

  Recipes recipes_;
  std::vector<double> link_bytes_;
  int chosen_ = 0;
  /// One for each action of the chosen recipe.
  std::vector<Launch> launches_;
  std::vector<int> engines_;
  std::vector<std::byte*> addresses_;
};

}  // namespace tilewise::gpu
