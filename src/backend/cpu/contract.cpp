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
    // Sharing out a small result would have each thread pack most of both operands.
    const bool is_deep =
        gemm_.k >= 256 * Index{threads} && gemm_.k >= std::max(gemm_.m, gemm_.n) * threads;
    if (std::is_same_v<T, float> && products == 1 && is_deep)
      sharers_ = threads_for(volume(call.loops) / 8, threads);
  }

  Index workspace_bytes() const override {
    return (sharers_ - 1) * term_pitch() * Index{sizeof(T)};
  }

  void run(const Addresses& at) override {
    if (sharers_ > 1) return share_sum(at);
    parallel_for(threads_, trip_count(batches_), [&](Index i) {
      gemm(gemm_, at.operand<T>(a) + offset_at(batches_, a, i),
           at.operand<T>(b) + offset_at(batches_, b, i),
           at.result<T>() + offset_at(batches_, c, i));
    });
  }

 private:
  Index term_pitch() const { return round_up(gemm_.m * gemm_.n, memory_alignment); }

  void share_sum(const Addresses& at) const {
    auto* terms = reinterpret_cast<float*>(at.workspace);
    on_threads(sharers_, [&](int thread) {
      const Interval steps = even_piece(gemm_.k, sharers_, thread);
      Gemm part = gemm_;
      part.k = steps.size();
      gemm(part, at.operand<float>(a) + steps.begin * part.a.column,
           at.operand<float>(b) + steps.begin * part.b.row,
           thread == 0 ? at.result<float>() : terms + (thread - 1) * term_pitch());
    });
    add_terms(sharers_, terms, sharers_ - 1, term_pitch(),
              {at.result<float>(), static_cast<std::size_t>(gemm_.m * gemm_.n)});
  }

  Nest batches_;
  Gemm gemm_;
  int threads_;
  /// The threads that each take a part of the sum.
  int sharers_ = 1;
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

bool can_link_contract(const Call& slab) {
  const Contract::Labels& labels = op_of<Contract>(slab).labels;
  for (const int tensor : {a, b, c}) {
    const Layout& layout = slab.layout(tensor);
    const Axes axes = significant(layout.order(), layout.shape());
    if (axes.empty() || layout.strides[axes.back()] != 1) return false;
    for (int i = 0; i + 1 < count_of(axes); ++i) {
      const int group = group_of(labels, labels[tensor][axes[i]]);
      const int inner = axes[i + 1];
      const bool has_gaps =
          layout.strides[axes[i]] != layout.strides[inner] * layout.box[inner].size();
      if (has_gaps && group != batch && group == group_of(labels, labels[tensor][inner]))
        return false;
    }
  }
  return true;
}

std::unique_ptr<Kernel> make_contract(const Call& call, int threads) {
  return make_typed<ContractKernel>(call, threads);
}

}  // namespace tilewise::cpu
