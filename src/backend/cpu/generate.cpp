#include "ops/generate.hpp"

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/random.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {
namespace {

template <class T> class IotaKernel final : public Kernel {
 public:
  IotaKernel(const Call& call, int /*threads*/)
      : range_(call.results[0].box[op_of<Iota>(call).axis]) {}

  void run(const Addresses& at) override {
    for (Index i = 0; i < range_.size(); ++i) at.result<T>()[i] = static_cast<T>(range_.begin + i);
  }

 private:
  Interval range_;
};

template <class T> class RandomKernel final : public Kernel {
 public:
  RandomKernel(const Call& call, int threads)
      : stream_(op_of<Random>(call).stream),
        variate_(op_of<Random>(call).variate),
        threads_(threads_for(8 * volume(call.loops), threads)) {
    const Layout& result = call.results[0];
    const Layout whole{result.dtype, result.box, row_major_strides(call.types.result())};
    sample_size_ = whole.strides[0];
    first_ = dot(corner_of(result.box), whole.strides);
    rows_ = make_nest(result.shape(), row_major_order(result.rank()), {whole});
    if (rows_.back().strides[0] == 1) length_ = take_loop(rows_).extent;
  }

  void run(const Addresses& at) override {
    const auto step = static_cast<Index>(*at.operand<double>());
    const Index first = first_ + static_cast<Index>(*at.operand<double>(1)) * sample_size_;
    constexpr Index chunk = 1024;
    const Index chunks = ceil_div(length_, chunk);
    parallel_for(threads_, trip_count(rows_) * chunks, [&](Index item) {
      const Index row = item / chunks;
      const Index begin = item % chunks * chunk;
      const Index start = first + offset_at(rows_, 0, row) + begin;
      const Interval indices = {start, start + std::min(chunk, length_ - begin)};
      T* target = at.result<T>() + row * length_ + begin;
      if constexpr (std::is_same_v<T, float>) {
        if (variate_ == Variate::uniform) return fill_uniform(stream_, step, indices, target);
      }
      stream_.fill(variate_, step, start, indices.size(), target);
    });
  }

 private:
  RandomStream stream_;
  Variate variate_;
  int threads_;
  Index sample_size_;
  /// The box as runs of consecutive indices into the whole tensor.
  Index first_;
  Nest rows_;
  Index length_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_iota(const Call& call, int threads) {
  return make_for_any_type<IotaKernel>(call, threads);
}

std::unique_ptr<Kernel> make_random(const Call& call, int threads) {
  return make_typed<RandomKernel>(call, threads);
}

}  // namespace tilewise::cpu
