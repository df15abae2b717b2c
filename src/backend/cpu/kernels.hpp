#pragma once

#include <functional>

#include "backend/backend.hpp"

namespace tilewise::cpu {

/// Builds `KernelFor<float>` or `KernelFor<double>`, by the type of the call's arithmetic.
template <template <class> class KernelFor>
std::unique_ptr<Kernel> make_typed(const Call& call, int threads) {
  return with_type(widened(call.results[0].dtype), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<KernelFor<T>>(call, threads);
  });
}

// Whether a kernel takes the layouts of a slab.
bool can_link_contract(const Call& slab);
bool can_link_fused(const Call& slab);

using SlabCompiler = std::function<std::unique_ptr<Kernel>(const Call&)>;
std::unique_ptr<Kernel> make_chain(const Chain& chain, int threads, const SlabCompiler& compile);

std::unique_ptr<Kernel> make_concat(const Call& call, int threads);
std::unique_ptr<Kernel> make_contract(const Call& call, int threads);
std::unique_ptr<Kernel> make_copy(const Call& call, int threads);
std::unique_ptr<Kernel> make_fused(const Call& call, int threads);
std::unique_ptr<Kernel> make_gather(const Call& call, int threads);
std::unique_ptr<Kernel> make_hash(const Call& call, int threads);
std::unique_ptr<Kernel> make_iota(const Call& call, int threads);
std::unique_ptr<Kernel> make_pool(const Call& call, int threads);
std::unique_ptr<Kernel> make_random(const Call& call, int threads);
std::unique_ptr<Kernel> make_resample(const Call& call, int threads);
std::unique_ptr<Kernel> make_sort(const Call& call, int threads);
std::unique_ptr<Kernel> make_tessellate(const Call& call, int threads);

inline bool has_narrow_tensor(const Call& call) {
  return std::ranges::any_of(joined(call.operands, call.results), is_narrow, &Layout::dtype);
}

/// Runs a kernel that has no narrow types on float copies of the tensors that have one.
std::unique_ptr<Kernel> make_widened(const Call& call, const SlabCompiler& compile, int threads);

/// `make_copy` leaves these to `make_permute`.
bool is_large_permutation(const Layout& source, const Layout& target);
std::unique_ptr<Kernel> make_permute(const Call& call, int threads);

}  // namespace tilewise::cpu
