#include "compiler/kernel_cache.hpp"

#include <fmt/ranges.h>

#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

/// Appends all that a call's kernel depends on. Returns false if that includes its coordinates.
bool describe_geometry(const Call& call, std::string& key) {
  const Op* op = call.op.get();
  const auto text = std::back_inserter(key);
  if (const auto* copy = dynamic_cast<const Copy*>(op)) {
    fmt::format_to(text, "copy {}", copy->describe());
  } else if (dynamic_cast<const Conv*>(op) != nullptr ||
             dynamic_cast<const Fused*>(op) != nullptr ||
             dynamic_cast<const Contract*>(op) != nullptr) {
    fmt::format_to(text, "{}", fmt::ptr(op));
  } else {
    return false;
  }
  const Signature signature = op->signature(call.types);
  const std::vector<Accesses> accesses = joined(signature.operands, signature.results);
  for (const Type& type : call.types.operands) fmt::format_to(text, "{}", type.shape);
  fmt::format_to(text, "{}", shape_of(call.loops));
  for (int tensor = 0; tensor < call.tensors(); ++tensor) {
    const Layout& layout = call.layout(tensor);
    fmt::format_to(text, "{}{}{}", name_of(layout.dtype), layout.shape(), layout.strides);
    for (int axis = 0; axis < layout.rank(); ++axis) {
      const Access& access = accesses[tensor][axis];
      if (access.loop == Access::no_loop || access.window == Window{}) continue;
      fmt::format_to(
          text, "{} ",
          layout.box[axis].begin - access.window.input(call.loops[access.loop].begin, 0));
    }
  }
  return true;
}

}  // namespace

int KernelCache::add(const steps::Compute& step) {
  std::string key = step.chain ? fmt::format("{}", step.chain->pieces) : "";
  bool is_shared = true;
  const auto describe = [&](const Call& call) {
    is_shared = is_shared && describe_geometry(call, key);
    if (is_shared && dynamic_cast<const Copy*>(call.op.get()) == nullptr) ops_.insert(call.op);
  };
  if (!step.chain) describe(step.call);
  for (int i = 0; step.chain && i < count_of(step.chain->links); ++i) {
    const Chain::Link& link = step.chain->links[i];
    describe(link.call);
    key += fmt::format("{}", link.cuts);
    for (const auto [kind, index] : link.places)
      key += fmt::format("{}:{} ", static_cast<int>(kind), index);
  }
  if (is_shared) {
    const auto [entry, is_new] = known_.emplace(std::move(key), count_of(kernels));
    if (!is_new) return entry->second;
  }
  kernels.push_back(step.chain ? backend_.compile(*step.chain) : backend_.compile(step.call));
  return count_of(kernels) - 1;
}

}  // namespace tilewise
