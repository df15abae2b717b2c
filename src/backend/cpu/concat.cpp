#include "ops/concat.hpp"

#include "backend/cpu/copy.hpp"
#include "backend/cpu/kernels.hpp"

namespace tilewise::cpu {
namespace {

template <class T> class ConcatKernel final : public Kernel {
 public:
  ConcatKernel(const Call& call, int threads) {
    const auto& concat = op_of<Concat>(call);
    const Layout& result = call.results[0];
    const int axis = concat.axis;
    const Layout zero = Layout::dense(result.dtype, whole_box(Shape(result.rank(), 1)),
                                      row_major_order(result.rank()));
    Index filled = result.box[axis].begin;
    const auto fill_up_to = [&](Index end, int operand) {
      if (end <= filled) return;
      Layout part = result;
      part.box[axis] = {std::exchange(filled, end), end};
      pieces_.push_back({operand,
                         result.offset_of(part.box),
                         {operand == gap ? zero : call.operands[operand], part, threads}});
    };
    for (int i = 0; i < count_of(call.operands); ++i) {
      const Interval held = call.operands[i].box[axis];
      if (held.empty()) continue;
      fill_up_to(concat.starts[i] + held.begin, gap);
      fill_up_to(concat.starts[i] + held.end, i);
    }
    fill_up_to(result.box[axis].end, gap);
  }

  double busy_threads() const override {
    return std::ranges::max(pieces_, {},
                            [](const Piece& piece) { return piece.copy.busy_threads(); })
        .copy.busy_threads();
  }

  void run(const Addresses& at) override {
    const T zero = 0;
    for (const auto& [operand, offset, copy] : pieces_) {
      copy(operand == gap ? &zero : at.operand<T>(operand), at.result<T>() + offset);
    }
  }

 private:
  static constexpr int gap = -1;

  struct Piece {
    int operand;
    Index offset;
    StridedCopy<T, T> copy;
  };

  std::vector<Piece> pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_concat(const Call& call, int threads) {
  return make_bitwise<ConcatKernel>(call, threads);
}

}  // namespace tilewise::cpu
