#include "backend/cpu/cpu_backend.hpp"

#include <omp.h>

#include <functional>
#include <typeindex>
#include <unordered_map>

#include "backend/cpu/conv/choice.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/memory.hpp"
#include "base/error.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/fused.hpp"
#include "ops/generate.hpp"
#include "ops/pool.hpp"
#include "ops/resample.hpp"
#include "ops/tessellate.hpp"

namespace tilewise {
namespace cpu {
namespace {

Formats all_in(const AxisOrder& order, const NodeTypes& types) {
  return {std::vector(types.operands.size(), order), std::vector(types.results.size(), order)};
}

/// The order that spares the most entries a copy. Operands that broadcast have no say.
Formats follow_operands(const FormatQuery& query) {
  const NodeTypes& types = query.types;
  const auto* fused = dynamic_cast<const Fused*>(&query.op);
  const Shape& whole = fused != nullptr ? fused->shape : types.result();
  const auto spared = [&](const AxisOrder& order) {
    Index total = 0;
    for (int i = 0; i < count_of(query.operands); ++i) {
      const Shape& shape = types.operand(i);
      if (significant(order, shape) == significant(query.operands[i], shape)) {
        total += entries(shape);
      }
    }
    return total;
  };
  std::vector<AxisOrder> candidates;
  for (int i = 0; i < count_of(query.operands); ++i) {
    const bool broadcasts = significant(query.operands[i], types.operand(i)).size() <
                            significant(query.operands[i], whole).size();
    if (!broadcasts) candidates.push_back(query.operands[i]);
  }
  if (!query.liked.empty()) candidates.push_back(query.liked);
  candidates.push_back(row_major_order(count_of(whole)));
  Formats formats = all_in(std::ranges::max(candidates, {}, spared), types);
  for (int i = 0; i < count_of(types.results); ++i) {
    if (types.result(i) != whole) formats.dense.push_back(count_of(types.operands) + i);
  }
  return formats;
}

Formats dense_row_major(const FormatQuery& query) {
  return {query.operands,
          {row_major_order(count_of(query.types.result()))},
          {count_of(query.operands)}};
}

Formats channels_last(const FormatQuery& query) {
  return all_in(channels_last_order(count_of(query.types.result())), query.types);
}

struct Implementation {
  std::function<Formats(const FormatQuery&)> formats;
  std::function<std::unique_ptr<Kernel>(const Call&, int threads)> make;
  /// A kernel that asks where its boxes lie in the whole tensors cannot serve several slabs.
  std::function<bool(const Call&)> can_link = [](const Call&) { return false; };
  std::function<double(const Call&)> work = textbook_work;
};

std::unordered_map<std::type_index, Implementation> implementations(Convolutions allowed) {
  using std::placeholders::_1, std::placeholders::_2;
  const auto always = [](const Call&) { return true; };
  return {
      {typeid(Concat), {follow_operands, make_concat}},
      {typeid(Contract), {contract_formats, make_contract, can_link_contract}},
      {typeid(Conv),
       {std::bind(conv_formats, _1, allowed), std::bind(make_conv, _1, _2, allowed),
        std::bind(can_link_conv, _1, allowed), std::bind(conv_work, _1, allowed)}},
      {typeid(Copy), {follow_operands, make_copy, always}},
      {typeid(Fused), {follow_operands, make_fused, can_link_fused}},
      {typeid(Iota), {dense_row_major, make_iota}},
      {typeid(Pool), {channels_last, make_pool, always}},
      {typeid(Random), {dense_row_major, make_random}},
      {typeid(Resample), {follow_operands, make_resample}},
      {typeid(Tessellate), {follow_operands, make_tessellate}},
  };
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, Convolutions convolutions)
      : threads_(threads), table_(implementations(convolutions)) {
    omp_set_num_threads(threads);
  }

  Formats formats(const Op& op, const NodeTypes& types, const std::vector<AxisOrder>& operands,
                  const AxisOrder& liked) const override {
    return implementation_of(op).formats({op, types, operands, liked});
  }

  std::unique_ptr<Kernel> compile(const Call& call) const override {
    return implementation_of(*call.op).make(call, threads_);
  }

  double work(const Call& call) const override { return implementation_of(*call.op).work(call); }

  Caches caches() const override { return {threads_}; }

  bool can_link(const Call& slab) const override {
    return implementation_of(*slab.op).can_link(slab);
  }

  std::unique_ptr<Kernel> compile(const Chain& chain) const override {
    return make_chain(chain, threads_,
                      [&](const Call& slab) { return implementation_of(*slab.op).make(slab, 1); });
  }

  Memory allocate(Index bytes) const override { return allocate_on_host(bytes); }

 private:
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
