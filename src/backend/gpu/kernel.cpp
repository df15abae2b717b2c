#include "backend/gpu/kernel.hpp"

#include <algorithm>
#include <map>

namespace tilewise::gpu {
namespace {

void list_routines(const Recipe& recipe, std::vector<const Action*>& routines) {
  for (const Action& action : recipe.actions) {
    if (std::holds_alternative<Routine>(action.work)) routines.push_back(&action);
  }
}

}  // namespace

RecipeKernel::RecipeKernel(Recipe recipe, const Chain& chain) : recipes_{std::move(recipe)} {
  for (const Chain::Link& link : chain.links) {
    Index bytes = 0;
    for (int tensor = 0; tensor < link.call.tensors(); ++tensor)
      bytes += link.call.layout(tensor).bytes();
    link_bytes_.push_back(static_cast<double>(bytes));
  }
}

Index RecipeKernel::workspace_bytes() const {
  return std::ranges::max_element(recipes_, {}, &Recipe::workspace_bytes)->workspace_bytes;
}

void RecipeKernel::run(const Addresses& at) {
  const std::vector<Action>& actions = recipes_[chosen_].actions;
  ensure(launches_.size() == actions.size(), "a kernel has not been loaded");
  const int operands = count_of(at.operands);
  for (int i = 0; i < count_of(actions); ++i) {
    addresses_.clear();
    for (const auto [tensor, offset] : actions[i].addresses) {
      std::byte* start = at.workspace;
      if (tensor != Address::workspace)
        start = tensor < operands ? at.operands[tensor] : at.results[tensor - operands];
      addresses_.push_back(start + offset);
    }
    launches_[i](addresses_);
  }
}

bool RecipeKernel::choose(int recipe, Driver& driver, Notices& notices) {
  chosen_ = recipe;
  launches_.clear();
  engines_.clear();
  for (const Action& action : recipes_[recipe].actions) {
    Launch& launch = launches_.emplace_back();
    if (const auto* product = std::get_if<Product>(&action.work)) launch = driver.product(*product);
    if (const auto* convolution = std::get_if<Convolution>(&action.work)) {
      const std::vector<ConvolutionPlan> plans = driver.convolution(*convolution, 1);
      if (plans.empty()) return false;
      launch = plans[0].launch;
      engines_.push_back(plans[0].engine);
      if (plans[0].engine == generic_engine && convolution->strides.size() == 3 &&
          convolution->dtype == DType::f32 && !convolution->allows_tf32)
        notices.add(
            "in strict fp32, cuDNN has only its generic engine for some 3-D convolutions, which "
            "may "
            "be slow. With tf32 or bf16 it has others");
    }
  }
  return true;
}

void RecipeKernel::tune(std::span<Kernel* const> kernels, Tuner& tuner) {
  std::vector<const Convolution*> convolutions;
  std::vector<Launch*> launches;
  for (Kernel* each : kernels) {
    auto& kernel = dynamic_cast<RecipeKernel&>(*each);
    for (int i = 0; i < count_of(kernel.launches_); ++i) {
      const auto* own = std::get_if<Convolution>(&kernel.recipes_[kernel.chosen_].actions[i].work);
      if (own == nullptr) continue;
      convolutions.push_back(own);
      launches.push_back(&kernel.launches_[i]);
    }
  }
  for (int i = 0; const ConvolutionPlan& plan : tuner.choose(convolutions))
    *launches[i++] = plan.launch;
}

void RecipeKernel::load(std::span<Kernel* const> kernels, Driver& driver, Compiler& compiler,
                        Notices& notices, Tuner* tuner) {
  // Preferred recipes get their own modules, which then match those that `precompile` caches.
  std::array<std::vector<const Action*>, 2> routines;
  for (Kernel* each : kernels) {
    auto& kernel = dynamic_cast<RecipeKernel&>(*each);
    int recipe = 0;
    while (!kernel.choose(recipe, driver, notices)) ++recipe;
    list_routines(kernel.recipes_[0], routines[0]);
    const Recipe& chosen = kernel.recipes_[recipe];
    if (recipe > 0) list_routines(chosen, routines[1]);
    if (!chosen.caveat.empty()) notices.add("{}", chosen.caveat);
  }
  if (tuner != nullptr) tune(kernels, *tuner);
  std::map<const Action*, Launch> loaded;
  for (const std::vector<const Action*>& some : routines) {
    const auto [modules, numbers] = compiler.build(some);
    std::vector<Launch> launches;
    for (const Module& module : modules)
      launches = joined(std::move(launches), driver.load(module.binary, module.entries));
    for (int i = 0; i < count_of(some); ++i) loaded[some[i]] = launches[numbers[i]];
  }
  for (Kernel* each : kernels) {
    auto& kernel = dynamic_cast<RecipeKernel&>(*each);
    for (int i = 0; i < count_of(kernel.launches_); ++i) {
      if (!kernel.launches_[i])
        kernel.launches_[i] = loaded.at(&kernel.recipes_[kernel.chosen_].actions[i]);
    }
  }
}

void RecipeKernel::precompile(std::span<Kernel* const> kernels, Compiler& compiler) {
  std::array<std::vector<const Action*>, 2> routines;
  for (const Kernel* each : kernels) {
    const Recipes& recipes = dynamic_cast<const RecipeKernel&>(*each).recipes_;
    for (int i = 0; i < count_of(recipes); ++i) list_routines(recipes[i], routines[i == 0 ? 0 : 1]);
  }
  for (const std::vector<const Action*>& some : routines) compiler.build(some);
}

}  // namespace tilewise::gpu
