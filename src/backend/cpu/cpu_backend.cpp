#include "backend/cpu/cpu_backend.hpp"

#include <omp.h>

#include <functional>
#include <typeindex>
#include <unordered_map>

#include "backend/cpu/bfloat16.hpp"
#include "backend/cpu/conv/choice.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/memory.hpp"
#include "backend/formats.hpp"
#include "backend/matrices.hpp"
#include "base/error.hpp"
#include "ops/attention.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fused.hpp"
#include "ops/gather.hpp"
#include "ops/generate.hpp"
#include "ops/hash.hpp"
#include "ops/host_call.hpp"
#include "ops/pool.hpp"
#include "ops/resample.hpp"
#include "ops/scan.hpp"
#include "ops/sort.hpp"
#include "ops/tessellate.hpp"

namespace tilewise {
namespace cpu {
namespace {

struct Implementation {
  std::function<Formats(const FormatQuery&)> formats;
  std::function<std::unique_ptr<Kernel>(const Call&, int threads)> make;
  /// A kernel that depends on its boxes' global coordinates cannot be reused across slabs.
  std::function<bool(const Call&)> can_link = [](const Call&) { return false; };
  std::function<double(const Call&)> work = textbook_work;
  bool takes_narrow = false;
  /// If set, a kernel with bfloat16 instructions for the calls that it is quicker for, or null.
  std::function<std::unique_ptr<Kernel>(const Call&)> make_bfloat16;
};

std::unordered_map<std::type_index, Implementation> implementations(Convolutions allowed) {
  using std::placeholders::_1, std::placeholders::_2;
  const auto always = [](const Call&) { return true; };
  return {
      {typeid(Attention), {attention_formats, make_attention}},
      {typeid(Concat), {follow_operands, make_concat}},
      {typeid(Contract),
       {std::bind(matrices::contract_formats, _1, true), make_contract, can_link_contract,
        textbook_work, false, make_bfloat16_contract}},
      {typeid(Conv),
       {std::bind(conv_formats, _1, allowed), std::bind(make_conv, _1, _2, allowed),
        std::bind(can_link_conv, _1, allowed), std::bind(conv_work, _1, allowed), false,
        std::bind(make_conv_in_bfloat16, _1, allowed)}},
      {typeid(Copy), {follow_operands, make_copy, always, textbook_work, true}},
      {typeid(Fused), {follow_operands, make_fused, can_link_fused, textbook_work, true}},
      {typeid(Gather), {all_dense_row_major, make_gather}},
      {typeid(Hash), {all_dense_row_major, make_hash}},
      {typeid(HostCall), {all_dense_row_major, make_host_call}},
      {typeid(Iota), {dense_row_major, make_iota}},
      {typeid(Pool), {channels_last, make_pool, always}},
      {typeid(Random), {dense_row_major, make_random}},
      {typeid(Resample), {follow_operands, make_resample}},
      {typeid(PrefixScan), {follow_operands, make_scan}},
      {typeid(Sort), {all_dense_row_major, make_sort}},
      {typeid(Tessellate), {follow_operands, make_tessellate}},
  };
}

bool combines_narrow_terms(const Chain::Link& link) {
  return std::ranges::any_of(axis_range(0, link.call.tensors()), [&](int tensor) {
    return link.places[tensor].kind == Chain::Place::Kind::combined &&
           is_narrow(link.call.layout(tensor).dtype);
  });
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, Convolutions convolutions)
      : threads_(threads), table_(implementations(convolutions)) {
    omp_set_num_threads(threads);
  }

  Formats formats(const FormatQuery& query) const override {
    return implementation_of(query.op).formats(query);
  }

  std::unique_ptr<Kernel> compile(const Call& call) const override {
    std::unique_ptr<Kernel> narrow = make_bfloat16(call);
    return narrow ? std::move(narrow) : make(call, threads_);
  }

  double work(const Call& call) const override { return implementation_of(*call.op).work(call); }

  Caches caches() const override { return {threads_}; }

  bool can_run(const Chain& chain) const override {
    // Only the first and last slabs can differ from the rest.
    Position last = chain.pieces;
    for (Index& piece : last) --piece;
    return !chain.is_batch() && std::ranges::all_of(chain.links, [&](const Chain::Link& link) {
      const auto& can_link = implementation_of(*link.call.op).can_link;
      return !combines_narrow_terms(link) && !has_integer_tensor(link.call) &&
             can_link(chain.slab(link, Position(last.size(), 0))) &&
             can_link(chain.slab(link, last)) && !make_bfloat16(link.call);
    });
  }

  std::unique_ptr<Kernel> compile(const Chain& chain) const override {
    return make_chain(chain, threads_, [&](const Call& slab) { return make(slab, 1); });
  }

  Memory allocate(Index bytes) const override { return allocate_on_host(bytes); }

 private:
  /// oneDNN has threads of its own, so these kernels are in no chain.
  std::unique_ptr<Kernel> make_bfloat16(const Call& call) const {
    const auto& make = implementation_of(*call.op).make_bfloat16;
    return make && bfloat16_instructions(call) != Bfloat16::none ? make(call) : nullptr;
  }

  std::unique_ptr<Kernel> make(const Call& call, int threads) const {
    const Implementation& implementation = implementation_of(*call.op);
    const auto as_it_is = [&](const Call& some) { return implementation.make(some, threads); };
    return implementation.takes_narrow ? as_it_is(call) : make_widened(call, as_it_is, threads);
  }

  const Implementation& implementation_of(const Op& op) const {
    const auto found = table_.find(typeid(op));
    if (found == table_.end()) internal_error(fmt::format("no CPU kernel for '{}'", op.describe()));
    return found->second;
  }

  int threads_;
  std::unordered_map<std::type_index, Implementation> table_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads, Convolutions convolutions) {
  return std::make_unique<cpu::CpuBackend>(threads, convolutions);
}

}  // namespace tilewise
