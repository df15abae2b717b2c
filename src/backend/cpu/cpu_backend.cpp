#include "backend/cpu/cpu_backend.hpp"

#include <omp.h>
#include <sys/mman.h>

#include <cstdlib>
#include <typeindex>
#include <unordered_map>

#include "backend/cpu/kernels.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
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
  return all_in(std::ranges::max(candidates, {}, spared), types);
}

Formats dense_row_major(const FormatQuery& query) {
  return {query.operands, {row_major_order(count_of(query.types.result()))}, true};
}

Formats channels_last(const FormatQuery& query) {
  return all_in(channels_last_order(count_of(query.types.result())), query.types);
}

Formats conv_formats(const FormatQuery& query) {
  const int rank = count_of(query.types.result());
  std::vector orders(3, channels_last_order(rank));
  orders[dynamic_cast<const Conv&>(query.op).by_role(0, 1, 2)[Conv::w]] = row_major_order(rank);
  return {{orders[0], orders[1]}, {orders[2]}, true};
}

struct Implementation {
  Formats (*formats)(const FormatQuery&);
  std::unique_ptr<Kernel> (*make)(const Call&, int threads);
};

const Implementation& implementation_of(const Op& op) {
  static const std::unordered_map<std::type_index, Implementation> table = {
      {typeid(Concat), {follow_operands, make_concat}},
      {typeid(Contract), {contract_formats, make_contract}},
      {typeid(Conv), {conv_formats, make_conv}},
      {typeid(Copy), {follow_operands, make_copy}},
      {typeid(Fused), {follow_operands, make_fused}},
      {typeid(Iota), {dense_row_major, make_iota}},
      {typeid(Pool), {channels_last, make_pool}},
      {typeid(Random), {dense_row_major, make_random}},
      {typeid(Resample), {follow_operands, make_resample}},
      {typeid(Tessellate), {follow_operands, make_tessellate}},
  };
  const auto found = table.find(typeid(op));
  if (found == table.end()) internal_error(fmt::format("no CPU kernel for '{}'", op.describe()));
  return found->second;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) { omp_set_num_threads(threads); }

  Formats formats(const Op& op, const NodeTypes& types, const std::vector<AxisOrder>& operands,
                  const AxisOrder& liked) const override {
    return implementation_of(op).formats({op, types, operands, liked});
  }

  std::unique_ptr<Kernel> compile(const Call& call) const override {
    return implementation_of(*call.op).make(call, threads_);
  }

  Memory allocate(Index bytes) const override {
    constexpr Index huge_page = Index{2} << 20;
    const Index alignment = bytes >= huge_page ? huge_page : memory_alignment;
    const Index size = round_up(std::max<Index>(bytes, 1), alignment);
    auto* memory = static_cast<std::byte*>(std::aligned_alloc(alignment, size));
    if (memory == nullptr) {
      reject("cannot allocate {} on one rank. Use a smaller mini-batch, or split over more ranks.",
             format_bytes(bytes));
    }
#ifdef MADV_HUGEPAGE
    if (alignment == huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
    return {memory, std::free};
  }

 private:
  int threads_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace tilewise
