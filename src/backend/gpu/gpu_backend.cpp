#include "backend/gpu/gpu_backend.hpp"

#include <typeindex>
#include <unordered_map>

#include "backend/formats.hpp"
#include "backend/gpu/joining.hpp"
#include "backend/gpu/kernel.hpp"
#include "backend/gpu/lowering.hpp"
#include "backend/matrices.hpp"
#include "device/toolkit.hpp"
#include "ops/attention.hpp"
#include "ops/concat.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fused.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/hash.hpp"
#include "ops/pool.hpp"
#include "ops/resample.hpp"
#include "ops/scan.hpp"
#include "ops/sort.hpp"
#include "ops/tessellate.hpp"

namespace tilewise::gpu {
namespace {

Formats all_dense_channels_last(const FormatQuery& query) {
  Formats formats = channels_last(query);
  formats.dense = {0, 1, 2};
  return formats;
}

struct Implementation {
  using Lowering = std::function<Recipes(const Call&, const Settings&)>;

  Implementation(Formats (*choose)(const FormatQuery&), Lowering several)
      : formats(choose), lower(std::move(several)) {}
  Implementation(Formats (*choose)(const FormatQuery&), Recipe (*one)(const Call&, const Settings&))
      : formats(choose), lower([one](const Call& call, const Settings& settings) {
          return Recipes{one(call, settings)};
        }) {}

  Formats (*formats)(const FormatQuery&);
  Lowering lower;
};

const Implementation& implementation_of(const Op& op) {
  static const std::unordered_map<std::type_index, Implementation> table = {
      {typeid(Attention), {attention_formats, lower_attention}},
      {typeid(Concat), {follow_operands, lower_concat}},
      {typeid(Contract),
       {[](const FormatQuery& query) { return matrices::contract_formats(query, false); },
        lower_contract}},
      {typeid(Conv), {all_dense_channels_last, lower_conv}},
      {typeid(Copy), {follow_operands, lower_copy}},
      {typeid(Fused), {follow_operands, lower_fused}},
      {typeid(Gather), {all_dense_row_major, lower_gather}},
      {typeid(Hash), {follow_operands, lower_hash}},
      {typeid(Iota), {dense_row_major, lower_iota}},
      {typeid(Pool), {channels_last, lower_pool}},
      {typeid(Random), {dense_row_major, lower_random}},
      {typeid(Resample), {follow_operands, lower_resample}},
      {typeid(PrefixScan), {follow_operands, lower_scan}},
      {typeid(Sort), {all_dense_row_major, lower_sort}},
      {typeid(Tessellate), {follow_operands, lower_tessellate}},
  };
  const auto found = table.find(typeid(op));
  if (found == table.end()) reject("'{}' runs only on the CPU.", op.describe());
  return found->second;
}

class PlanningBackend : public Backend {
 public:
  explicit PlanningBackend(const Settings& settings) : settings_(settings) {}

  Formats formats(const FormatQuery& query) const override {
    return implementation_of(query.op).formats(query);
  }

  std::unique_ptr<Kernel> compile(const Call& call) const override {
    return std::make_unique<RecipeKernel>(lower(call));
  }

  /// On a GPU, an elementwise operation costs as much as one multiply-add of a matrix product.
  double work(const Call& call) const override {
    const Op* op = call.op.get();
    const bool multiplies = dynamic_cast<const Conv*>(op) != nullptr ||
                            dynamic_cast<const Contract*>(op) != nullptr ||
                            dynamic_cast<const Attention*>(op) != nullptr;
    return textbook_work(call) * (multiplies ? 1 : 2 / entrywise_work);
  }

  /// Unmeasured estimates for a data-centre GPU.
  Caches caches() const override {
    return {
        .threads = static_cast<int>(std::max<Index>(settings_.busy_threads / block_threads / 2, 1)),
        .near_bytes = Index{32} << 10,
        .far_bytes = Index{64} << 10,
        .byte_costs = {1, 4, 12},
        .call_cost = 1e4,
        .barrier_cost = 1.2e5,
        .most_slabs = Index{1} << 22};
  }

  bool can_run(const Chain& chain) const override {
    if (!chain.is_batch()) return fits_a_block(chain);
    return std::ranges::all_of(chain.links, [](const Chain::Link& link) {
      const Op* op = link.call.op.get();
      return dynamic_cast<const Fused*>(op) != nullptr || dynamic_cast<const Copy*>(op) != nullptr;
    });
  }

  std::unique_ptr<Kernel> compile(const Chain& chain) const override {
    if (!chain.is_batch())
      return std::make_unique<RecipeKernel>(lower_chain(chain, settings_), chain);
    std::vector<Recipe> links;
    for (const Chain::Link& link : chain.links) links.push_back(lower(link.call)[0]);
    return std::make_unique<RecipeKernel>(lower_batch(chain, links), chain);
  }

  Memory allocate(Index /*bytes*/) const override {
    internal_error("there is no GPU to allocate on");
  }

 private:
  Recipes lower(const Call& call) const {
    return implementation_of(*call.op).lower(call, settings_);
  }

  Settings settings_;
};

class RunningBackend final : public PlanningBackend {
 public:
  RunningBackend(const Settings& settings, Driver& driver, Compiler& compiler, Notices& notices,
                 Tuner* tuner)
      : PlanningBackend(settings),
        driver_(driver),
        compiler_(compiler),
        notices_(notices),
        tuner_(tuner) {}

  void load(std::span<Kernel* const> kernels) const override {
    RecipeKernel::load(kernels, driver_, compiler_, notices_, tuner_);
  }

  Memory allocate(Index bytes) const override { return gpu::allocate(driver_, bytes); }

 private:
  Driver& driver_;
  Compiler& compiler_;
  Notices& notices_;
  Tuner* tuner_;
};

}  // namespace

std::unique_ptr<Backend> make_planning_backend(const Settings& settings) {
  return std::make_unique<PlanningBackend>(settings);
}

std::unique_ptr<Backend> make_backend(const Settings& settings, Driver& driver, Compiler& compiler,
                                      Notices& notices, Tuner* tuner) {
  return std::make_unique<RunningBackend>(settings, driver, compiler, notices, tuner);
}

void precompile(std::span<Kernel* const> kernels, Compiler& compiler) {
  RecipeKernel::precompile(kernels, compiler);
}

}  // namespace tilewise::gpu
