#pragma once

#include <functional>

#include "backend/backend.hpp"

namespace tilewise::cpu {

/// The arguments of `Backend::formats`.
struct FormatQuery {
  const Op& op;
  const NodeTypes& types;
  const std::vector<AxisOrder>& operands;
  const AxisOrder& liked;
};

template <class Kind> const Kind& op_of(const Call& call) {
  return dynamic_cast<const Kind&>(*call.op);
}

/// Builds `KernelFor<float>` or `KernelFor<double>`, by the type of the call's result.
template <template <class> class KernelFor>
std::unique_ptr<Kernel> make_typed(const Call& call, int threads) {
  return with_type(call.results[0].dtype, [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<KernelFor<T>>(call, threads);
  });
}

/// What the signature counts for this rank's iterations.
inline double textbook_work(const Call& call) {
  return call.op->signature(call.types).work * static_cast<double>(volume(call.loops));
}

Formats contract_formats(const FormatQuery& query);

// Whether a kernel takes the layouts of a slab.
bool can_link_contract(const Call& slab);
bool can_link_fused(const Call& slab);

/// Builds a kernel for one thread.
using SlabCompiler = std::function<std::unique_ptr<Kernel>(const Call&)>;
std::unique_ptr<Kernel> make_chain(const Chain& chain, int threads, const SlabCompiler& compile);

std::unique_ptr<Kernel> make_concat(const Call& call, int threads);
std::unique_ptr<Kernel> make_contract(const Call& call, int threads);
std::unique_ptr<Kernel> make_copy(const Call& call, int threads);
std::unique_ptr<Kernel> make_fused(const Call& call, int threads);
std::unique_ptr<Kernel> make_iota(const Call& call, int threads);
std::unique_ptr<Kernel> make_pool(const Call& call, int threads);
std::unique_ptr<Kernel> make_random(const Call& call, int threads);
std::unique_ptr<Kernel> make_resample(const Call& call, int threads);
std::unique_ptr<Kernel> make_tessellate(const Call& call, int threads);

/// `make_copy` leaves these to `make_permute`.
bool is_large_permutation(const Layout& source, const Layout& target);
std::unique_ptr<Kernel> make_permute(const Call& call, int threads);

}  // namespace tilewise::cpu
