#include "comm/communicator.hpp"

namespace tilewise {
namespace {

void complete(const std::unique_ptr<Communication>& communication) {
  communication->start();
  communication->wait();
}

}  // namespace

double Communicator::combine_all(double value, Reduction reduction) {
  combine_all(std::span(&value, 1), reduction);
  return value;
}

void Communicator::combine_all(std::span<double> values, Reduction reduction) {
  complete(
      all_reduce(axis_range(0, size()), std::as_writable_bytes(values), DType::f64, reduction));
}

void Communicator::collect(std::string text, const std::function<void(std::string_view)>& take) {
  std::vector<double> lengths(size(), 0);
  lengths[rank()] = static_cast<double>(text.size());
  combine_all(lengths, Reduction::sum);
  if (rank() > 0) {
    if (!text.empty()) complete(exchange({{0, std::as_writable_bytes(std::span(text))}}, {}));
    return;
  }
  take(text);
  for (int peer = 1; peer < size(); ++peer) {
    text.resize(static_cast<std::size_t>(lengths[peer]));
    if (!text.empty()) complete(exchange({}, {{peer, std::as_writable_bytes(std::span(text))}}));
    take(text);
  }
}

}  // namespace tilewise
