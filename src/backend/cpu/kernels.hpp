#pragma once

#include <functional>

#include "backend/backend.hpp"

namespace tilewise::cpu {

/// Builds `KernelFor<float>` or `KernelFor<double>`, by the call's compute type.
template <template <class> class KernelFor>
std::unique_ptr<Kernel> make_typed(const Call& call, int threads) {
  return with_type(widened(call.results[0].dtype), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<KernelFor<T>>(call, threads);
  });
}

/// The same for a kernel that only moves entries, and so can treat integers as floats of their
/// size.
template <template <class> class KernelFor>
std::unique_ptr<Kernel> make_bitwise(const Call& call, int threads) {
  if (size_of(call.results[0].dtype) == 4) return std::make_unique<KernelFor<float>>(call, threads);
  return std::make_unique<KernelFor<double>>(call, threads);
}

/// Like `make_typed`, or else builds `KernelFor<Whole>` for an `i64` result.
template <template <class> class KernelFor, class Whole = Index>
std::unique_ptr<Kernel> make_for_any_type(const Call& call, int threads) {
  if (call.results[0].dtype == DType::i64) return std::make_unique<KernelFor<Whole>>(call, threads);
  return make_typed<KernelFor>(call, threads);
}

// True if the kernel supports the slab's layouts.
bool can_link_contract(const Call& slab);
bool can_link_fused(const Call& slab);

using SlabCompiler = std::function<std::unique_ptr<Kernel>(const Call&)>;
std::unique_ptr<Kernel> make_chain(const Chain& chain, int threads, const SlabCompiler& compile);

std::unique_ptr<Kernel> make_attention(const Call& call, int threads);
std::unique_ptr<Kernel> make_attention_gradient(const Call& call, int threads);
std::unique_ptr<Kernel> make_concat(const Call& call, int threads);
std::unique_ptr<Kernel> make_contract(const Call& call, int threads);
std::unique_ptr<Kernel> make_copy(const Call& call, int threads);
std::unique_ptr<Kernel> make_fused(const Call& call, int threads);
std::unique_ptr<Kernel> make_gather(const Call& call, int threads);
std::unique_ptr<Kernel> make_hash(const Call& call, int threads);
std::unique_ptr<Kernel> make_host_call(const Call& call, int threads);
std::unique_ptr<Kernel> make_iota(const Call& call, int threads);
std::unique_ptr<Kernel> make_pool(const Call& call, int threads);
std::unique_ptr<Kernel> make_random(const Call& call, int threads);
std::unique_ptr<Kernel> make_resample(const Call& call, int threads);
std::unique_ptr<Kernel> make_scan(const Call& call, int threads);
std::unique_ptr<Kernel> make_sort(const Call& call, int threads);
std::unique_ptr<Kernel> make_tessellate(const Call& call, int threads);

inline bool has_narrow_tensor(const Call& call) {
  return std::ranges::any_of(joined(call.operands, call.results), is_narrow, &Layout::dtype);
}

inline bool has_integer_tensor(const Call& call) {
  return !std::ranges::all_of(joined(call.operands, call.results), is_floating, &Layout::dtype);
}

// What `make_copy` and `make_fused` delegate to for such a call.
std::unique_ptr<Kernel> make_integer_copy(const Call& call, int threads);
std::unique_ptr<Kernel> make_integer_fused(const Call& call, int threads);

/// Wraps a kernel without narrow-type support, converting narrow tensors to and from float.
std::unique_ptr<Kernel> make_widened(const Call& call, const SlabCompiler& compile, int threads);

/// True for the copies that `make_copy` delegates to `make_permute`.
bool is_large_permutation(const Layout& source, const Layout& target);
std::unique_ptr<Kernel> make_permute(const Call& call, int threads);

}  // namespace tilewise::cpu
