#include "ops/contract.hpp"

#include <functional>

#include "backend/cpu/gemm.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/nest.hpp"
#include "backend/cpu/parallel.hpp"

// A contraction is a batch of matrix products. Its labels fall into four groups by the tensor that
// lacks them, and the axes of each group must lie together, in one order, wherever they appear.
namespace tilewise::cpu {
namespace {

constexpr int a = 0;
constexpr int b = 1;
constexpr int c = 2;
// Each group is numbered as the tensor that lacks it.
constexpr int columns = a;
constexpr int rows = b;
constexpr int depth = c;
constexpr int batch = 3;

/// A tensor's groups as a row-major matrix has them.
constexpr std::array<std::array<int, 2>, 3> sides = {
    {{rows, depth}, {depth, columns}, {rows, columns}}};

int axis_with(const Axes& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

int group_of(const Contract::Labels& labels, int label) {
  const auto* lacking = std::ranges::find_if(
      labels, [&](const Axes& tensor) { return std::ranges::count(tensor, label) == 0; });
  return static_cast<int>(lacking - labels.begin());
}

Axes in_group(const Contract::Labels& labels, Axes sequence, int group) {
  std::erase_if(sequence, [&](int label) { return group_of(labels, label) != group; });
  return sequence;
}

template <class T> class ContractKernel final : public Kernel {
 public:
  ContractKernel(const Call& call, int threads) {
    const Contract::Labels& labels = op_of<Contract>(call).labels;
    const std::vector<Layout> tensors = joined(call.operands, call.results);
    // Each group as one loop, with the stride of its innermost axis. Batch axes stay apart.
    std::array<Loop, 3> sizes;
    for (Loop& loop : sizes) loop.strides.assign(3, 0);
    for (const int label : significant(axis_range(0, count_of(call.loops)), shape_of(call.loops))) {
      const int group = group_of(labels, label);
      Loop& loop = group == batch ? batches_.emplace_back(Loop{1, Strides(3, 0)}) : sizes[group];
      for (const int tensor : {a, b, c}) {
        if (tensor == group) continue;
        const Index stride = tensors[tensor].strides[axis_with(labels[tensor], label)];
        loop.strides[tensor] = loop.extent == 1 ? stride : std::min(loop.strides[tensor], stride);
      }
      loop.extent *= call.loops[label].size();
    }
    const auto strides_of = [&](int tensor) {
      return MatrixStrides{sizes[sides[tensor][0]].strides[tensor],
                           sizes[sides[tensor][1]].strides[tensor]};
    };
    gemm_ = {sizes[rows].extent, sizes[columns].extent, sizes[depth].extent,
             strides_of(a),      strides_of(b),         strides_of(c)};
    // Threads take whole products if those divide evenly enough, and otherwise share each one.
    const Index products = trip_count(batches_);
    const bool is_balanced = 4 * round_up(products, threads) <= 5 * products;
    threads_ = is_balanced ? threads_for(volume(call.loops) / 8, threads) : 1;
  }

  void run(const Addresses& at) override {
    parallel_for(threads_, trip_count(batches_), [&](Index i) {
      gemm(gemm_, at.operand<T>(a) + offset_at(batches_, a, i),
           at.operand<T>(b) + offset_at(batches_, b, i),
           at.result<T>() + offset_at(batches_, c, i));
    });
  }

 private:
  Nest batches_;
  Gemm gemm_;
  int threads_;
};

}  // namespace

Formats contract_formats(const FormatQuery& query) {
  const Contract::Labels& labels = dynamic_cast<const Contract&>(query.op).labels;
  const Shape extents = query.op.signature(query.types).loops;
  std::vector<AxisOrder> orders = query.operands;
  orders.push_back(query.liked.empty() ? row_major_order(count_of(labels[c])) : query.liked);
  const auto labels_in_memory = [&](int tensor) { return select(labels[tensor], orders[tensor]); };

  // The larger of a group's two tensors sets its order. A result with no liking goes along.
  Axes by_size = {a, b, c};
  std::ranges::stable_sort(by_size, std::greater<>(), [&](int tensor) {
    return tensor == c && query.liked.empty() ? 0 : entries(select(extents, labels[tensor]));
  });
  std::array<Axes, 3> groups;
  for (const int group : {columns, rows, depth}) {
    groups[group] = in_group(labels, labels_in_memory(by_size[by_size[0] == group ? 1 : 0]), group);
  }

  for (const int tensor : {a, b, c}) {
    const Axes present = significant(labels_in_memory(tensor), extents);
    const auto lies_together = [&](int group) {
      const Axes run = significant(groups[group], extents);
      return run.empty() || !std::ranges::search(present, run).empty();
    };
    const auto [outer, inner] = sides[tensor];
    if (lies_together(outer) && lies_together(inner) &&
        (present.empty() || group_of(labels, present.back()) != batch)) {
      continue;
    }
    orders[tensor] =
        joined(in_group(labels, labels[tensor], batch), joined(groups[outer], groups[inner]));
    for (int& label : orders[tensor]) label = axis_with(labels[tensor], label);
  }
  return {{orders[a], orders[b]}, {orders[c]}, {a, b, c}};
}

std::unique_ptr<Kernel> make_contract(const Call& call, int threads) {
  return make_typed<ContractKernel>(call, threads);
}

}  // namespace tilewise::cpu
