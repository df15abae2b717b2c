#include <chrono>
#include <map>

#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/blocks.hpp"
#include "ops/convert.hpp"

namespace tilewise::cpu {
namespace {

using Kind = Chain::Place::Kind;
using Clock = std::chrono::steady_clock;

Position position_of(Index slab, const Shape& pieces) {
  Position at(pieces.size());
  for (int cut = count_of(pieces) - 1; cut >= 0; slab /= pieces[cut--])
    at[cut] = slab % pieces[cut];
  return at;
}

/// Slabs with equal geometry differ only in their addresses, and share a kernel.
Shape geometry_of(const Chain::Link& link, const Call& slab) {
  Shape geometry;
  for (int tensor = 0; tensor < slab.tensors(); ++tensor) {
    for (const int loop : link.cuts) {
      const int axis = follower(link.accesses(tensor), loop);
      if (axis == Split::uncut) continue;
      const Interval held = slab.layout(tensor).box[axis];
      geometry.push_back(held.begin -
                         link.accesses(tensor)[axis].window.input(slab.loops[loop].begin, 0));
      geometry.push_back(held.size());
    }
  }
  return geometry;
}

Index offset_within(const Layout& whole, const Layout& part) {
  return volume(part.box) == 0 ? 0 : whole.offset_of(part.box) * size_of(whole.dtype);
}

/// A result that is reduced over runs of consecutive slabs. Each thread accumulates in double, with
/// one set of totals for each run that it works on. A set's index is run + thread.
class Combination {
 public:
  Combination(const Chain& chain, const Chain::Link& link, int tensor, int threads)
      : result_(link.places[tensor].index),
        reduction_(link.signature.reduction(tensor - count_of(link.call.operands))),
        dtype_(link.call.layout(tensor).dtype),
        slabs_(entries(chain.pieces)),
        run_length_(entries(drop_front(chain.pieces, link.followed(tensor)))),
        threads_(threads) {
    const Layout& whole = link.call.layout(tensor);
    Layout terms;
    for (Index slab = 0; slab < slabs_; slab += run_length_) {
      terms = chain.slab(link, position_of(slab, chain.pieces)).layout(tensor);
      offsets_.push_back(offset_within(whole, terms));
    }
    entries_ = volume(terms.box);
    const Layout part{dtype_, terms.box, whole.strides};
    terms.dtype = DType::f64;
    store_ = make_copy({std::make_shared<Copy>(), link.call.types, {terms}, {part}, part.box}, 1);
    stores_.resize(threads, {{nullptr}, {nullptr}});
  }

  Index bytes() const {
    return (std::ssize(offsets_) + threads_ - 1) * pitch() * Index{sizeof(double)};
  }

  void add(Index slab, int thread, const std::byte* terms, std::byte* sets) const {
    double* totals = set_at(sets, slab / run_length_ + thread);
    if (slab % run_length_ == 0 || slab == even_piece(slabs_, threads_, thread).begin) {
      std::fill_n(totals, entries_, identity_of(reduction_));
    }
    with_type(dtype_, [&]<class T>() {
      block_routines<T>().reduce(reinterpret_cast<const T*>(terms), {1, entries_, 0, 1}, reduction_,
                                 totals);
    });
  }

  void finish(const Addresses& at, std::byte* sets) {
    const Index runs = std::ssize(offsets_);
    parallel_for(
        runs > 1 ? threads_for(runs * entries_, threads_) : 1, runs, [&](Index run, int worker) {
          double* totals = nullptr;
          for (int thread = 0; thread < threads_; ++thread) {
            const Interval slabs = {run * run_length_, (run + 1) * run_length_};
            if (intersect(slabs, even_piece(slabs_, threads_, thread)).empty()) continue;
            double* own = set_at(sets, run + thread);
            if (totals == nullptr) {
              totals = own;
            } else {
              block_routines<double>().reduce(own, {1, entries_, 0, 1}, reduction_, totals);
            }
          }
          stores_[worker].operands[0] = reinterpret_cast<std::byte*>(totals);
          stores_[worker].results[0] = at.results[result_] + offsets_[run];
          store_->run(stores_[worker]);
        });
  }

 private:
  Index pitch() const { return round_up(entries_, memory_alignment / sizeof(double)); }
  double* set_at(std::byte* sets, Index set) const {
    return reinterpret_cast<double*>(sets) + set * pitch();
  }

  int result_;
  Reduction reduction_;
  DType dtype_;
  Index slabs_;
  Index run_length_;
  int threads_;
  /// The size of one run's part of the result, and the byte offset of each part.
  Index entries_;
  std::vector<Index> offsets_;
  std::unique_ptr<Kernel> store_;
  std::vector<Addresses> stores_;
};

/// The workspace holds each thread's scratch buffers and kernel workspace, then the sets of totals.
class ChainKernel final : public Kernel {
 public:
  ChainKernel(const Chain& chain, int threads, const SlabCompiler& compile)
      : slabs_(entries(chain.pieces)),
        workers_(std::min<Index>(threads, slabs_)),
        seconds_(chain.links.size()) {
    std::vector<Index> rooms(chain.rooms, none);
    for (const Chain::Link& link : chain.links) {
      const Call first = chain.slab(link, Position(chain.pieces.size(), 0));
      Route& route = routes_.emplace_back(link.places, count_of(first.operands));
      for (int tensor = 0; tensor < first.tensors(); ++tensor) {
        const auto [kind, index] = link.places[tensor];
        Index room = kind == Kind::scratch ? rooms[index] : none;
        if (kind != Kind::stored && room == none) {
          room = std::exchange(
              room_bytes_, round_up(room_bytes_ + first.layout(tensor).bytes(), memory_alignment));
        }
        if (kind == Kind::scratch) rooms[index] = room;
        route.rooms.push_back(room);
        if (kind != Kind::combined) continue;
        route.combined.push_back({room, set_bytes_, {chain, link, tensor, count_of(workers_)}});
        set_bytes_ += route.combined.back().combination.bytes();
      }
    }
    for (int thread = 0; thread < count_of(workers_); ++thread) hire(thread, chain, compile);
  }

  Index workspace_bytes() const override { return std::ssize(workers_) * own_bytes() + set_bytes_; }
  std::span<const double> link_seconds() const override { return seconds_; }

  double busy_threads() const override { return busy_with(slabs_, count_of(workers_)); }

  void run(const Addresses& at) override {
    std::byte* sets = at.workspace + std::ssize(workers_) * own_bytes();
    std::ranges::fill(seconds_, 0);
    on_threads(count_of(workers_), [&](int thread) { work(thread, at, sets); });
    for (Route& route : routes_) {
      for (auto& [room, offset, combination] : route.combined)
        combination.finish(at, sets + offset);
    }
  }

 private:
  static constexpr Index none = -1;

  struct Combined {
    Index room;
    Index sets;
    Combination combination;
  };

  /// The placement of a link's tensors, which is the same in all slabs.
  struct Route {
    std::vector<Chain::Place> places;
    int operands;
    /// Each tensor's offset in a thread's scratch buffers.
    std::vector<Index> rooms;
    std::vector<Combined> combined;
  };

  struct Worker {
    std::vector<std::unique_ptr<Kernel>> kernels;
    /// In the order of use: the kernel of each link of each slab, and its stored tensors' offsets.
    std::vector<Kernel*> calls;
    std::vector<Index> offsets;
    Addresses at;
  };

  Index own_bytes() const { return room_bytes_ + round_up(kernel_bytes_, memory_alignment); }

  void hire(int thread, const Chain& chain, const SlabCompiler& compile) {
    Worker& worker = workers_[thread];
    std::map<std::pair<const Chain::Link*, Shape>, Kernel*> known;
    const Interval slabs = even_piece(slabs_, std::ssize(workers_), thread);
    for (Index slab = slabs.begin; slab < slabs.end; ++slab) {
      for (const Chain::Link& link : chain.links) {
        const Call call = chain.slab(link, position_of(slab, chain.pieces));
        Kernel*& kernel = known[{&link, geometry_of(link, call)}];
        if (kernel == nullptr) kernel = worker.kernels.emplace_back(compile(call)).get();
        kernel_bytes_ = std::max(kernel_bytes_, kernel->workspace_bytes());
        worker.calls.push_back(kernel);
        for (int tensor = 0; tensor < call.tensors(); ++tensor) {
          if (link.places[tensor].kind != Kind::stored) continue;
          worker.offsets.push_back(offset_within(link.call.layout(tensor), call.layout(tensor)));
        }
        worker.at.operands.reserve(call.operands.size());
        worker.at.results.reserve(call.results.size());
      }
    }
  }

  void work(int thread, const Addresses& at, std::byte* sets) {
    Worker& worker = workers_[thread];
    std::byte* rooms = at.workspace + thread * own_bytes();
    worker.at.workspace = rooms + room_bytes_;
    auto call = worker.calls.begin();
    auto offset = worker.offsets.begin();
    Clock::time_point mark = Clock::now();
    const Interval slabs = even_piece(slabs_, std::ssize(workers_), thread);
    for (Index slab = slabs.begin; slab < slabs.end; ++slab) {
      for (int link = 0; link < count_of(routes_); ++link) {
        const Route& route = routes_[link];
        worker.at.operands.clear();
        worker.at.results.clear();
        for (int tensor = 0; tensor < count_of(route.places); ++tensor) {
          const auto [kind, index] = route.places[tensor];
          const bool reads = tensor < route.operands;
          (reads ? worker.at.operands : worker.at.results)
              .push_back(kind == Kind::stored
                             ? (reads ? at.operands : at.results)[index] + *offset++
                             : rooms + route.rooms[tensor]);
        }
        (*call++)->run(worker.at);
        for (const auto& [room, own_sets, combination] : route.combined) {
          combination.add(slab, thread, rooms + room, sets + own_sets);
        }
        if (thread > 0) continue;
        const Clock::time_point start = std::exchange(mark, Clock::now());
        seconds_[link] += std::chrono::duration<double>(mark - start).count();
      }
    }
  }

  Index slabs_;
  std::vector<Route> routes_;
  std::vector<Worker> workers_;
  Index room_bytes_ = 0;
  Index kernel_bytes_ = 0;
  Index set_bytes_ = 0;
  std::vector<double> seconds_;
};

}  // namespace

std::unique_ptr<Kernel> make_chain(const Chain& chain, int threads, const SlabCompiler& compile) {
  return std::make_unique<ChainKernel>(chain, threads, compile);
}

}  // namespace tilewise::cpu
