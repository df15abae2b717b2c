#include "comm/mpi_bulk.hpp"

#include "geometry/box.hpp"

namespace tilewise {
namespace {

enum Tag : std::uint8_t { terms_tag, total_tag };

mpi::Handle mpi_type_of(DType dtype) {
  const mpi::Constants& types = mpi::library();
  if (dtype == DType::i64) return types.int64;
  return dtype == DType::f32 ? types.float32 : types.float64;
}

}  // namespace

void Combination::post(mpi::Handle& request) const {
  const mpi::Library& mpi = mpi::library();
  mpi.iallreduce(mpi.in_place, bytes.data(), static_cast<int>(std::ssize(bytes) / size_of(dtype)),
                 mpi_type_of(dtype), reduction == Reduction::sum ? mpi.sum : mpi.max, members,
                 &request);
}

// Open MPI's nonblocking all-reduce is much slower for a few ranks. For many ranks, the per-peer
// messages would be too small.
bool BulkQueue::Slot::is_left_to_mpi() const { return ranks > 8; }

std::span<std::byte> BulkQueue::Slot::share(int member) const {
  const Index size = size_of(piece.dtype);
  const Interval part = even_piece(std::ssize(piece.bytes) / size, ranks, member);
  return piece.bytes.subspan(part.begin * size, part.size() * size);
}

void BulkQueue::Slot::trade(int peer, std::span<std::byte> sent, std::span<std::byte> received,
                            int tag) {
  const mpi::Library& mpi = mpi::library();
  mpi.irecv(received.data(), count_of(received), mpi.byte, peer, tag, piece.members,
            &requests.emplace_back());
  mpi.isend(sent.data(), count_of(sent), mpi.byte, peer, tag, piece.members,
            &requests.emplace_back());
}

void BulkQueue::Slot::scatter(const Combination& next) {
  piece = next;
  mpi::library().comm_rank(piece.members, &rank);
  mpi::library().comm_size(piece.members, &ranks);
  requests.clear();
  if (is_left_to_mpi()) {
    piece.post(requests.emplace_back());
    return;
  }
  const std::size_t own = share(rank).size();
  terms.resize(std::max(terms.size(), own * (ranks - 1)));
  for (int i = 1; i < ranks; ++i) {
    const int peer = (rank + i) % ranks;
    trade(peer, share(peer), std::span(terms).subspan(own * (i - 1), own), terms_tag);
  }
}

void BulkQueue::Slot::gather() {
  requests.clear();
  if (is_left_to_mpi()) return;
  const std::span<std::byte> own = share(rank);
  with_any_type(piece.dtype, [&]<class T>() {
    const std::span totals(reinterpret_cast<T*>(own.data()), own.size() / sizeof(T));
    for (int i = 1; i < ranks; ++i) {
      const T* term = reinterpret_cast<const T*>(terms.data()) + totals.size() * (i - 1);
      for (T& total : totals) total = combine(piece.reduction, total, *term++);
    }
  });
  for (int i = 1; i < ranks; ++i)
    trade((rank + i) % ranks, own, share((rank + i) % ranks), total_tag);
}

bool BulkQueue::Slot::is_idle() { return mpi::library().test_all(requests); }

Index BulkQueue::add(const Combination& whole) {
  for (std::size_t done = 0; done < whole.bytes.size(); done += piece_bytes) {
    waiting_.emplace_back(whole).bytes =
        whole.bytes.subspan(done, std::min(piece_bytes, whole.bytes.size() - done));
  }
  const Index ticket = scattered_ + std::ssize(waiting_);
  advance();
  return ticket;
}

void BulkQueue::advance() {
  while (true) {
    if (!waiting_.empty() && scattered_ - finished_ < window) {
      slots_[scattered_++ % window].scatter(waiting_.front());
      waiting_.pop_front();
    } else if (gathered_ < scattered_ && slots_[gathered_ % window].is_idle()) {
      slots_[gathered_++ % window].gather();
    } else if (finished_ < gathered_ && slots_[finished_ % window].is_idle()) {
      ++finished_;
    } else {
      return;
    }
  }
}

}  // namespace tilewise
