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
  if (values.empty()) return;
  complete(
      all_reduce(axis_range(0, size()), std::as_writable_bytes(values), DType::f64, reduction));
}

void Communicator::send_and_receive(std::vector<Message> sends, std::vector<Message> receives) {
  if (!sends.empty() || !receives.empty())
    complete(exchange(std::move(sends), std::move(receives)));
}

void Communicator::on_first_rank(const std::function<void()>& work) {
  together(rank() == 0 ? work : [] {});
}

std::string Communicator::broadcast(std::string text, int root) {
  const double length =
      combine_all(rank() == root ? static_cast<double>(text.size()) : 0, Reduction::sum);
  text.resize(static_cast<std::size_t>(length));
  const std::span bytes = std::as_writable_bytes(std::span(text));
  // Binomial tree: the number of ranks that have the text doubles each round.
  const int place = (rank() - root + size()) % size();
  for (int informed = 1; informed < size() && !text.empty(); informed *= 2) {
    if (place < informed && place + informed < size())
      send_and_receive({{(rank() + informed) % size(), bytes}}, {});
    if (informed <= place && place < 2 * informed)
      send_and_receive({}, {{(rank() - informed + size()) % size(), bytes}});
  }
  return text;
}

std::vector<std::string> Communicator::broadcast(const std::vector<std::string>& texts) {
  std::string all;
  for (const std::string& text : texts) all += text + '\0';
  all = broadcast(all);
  std::vector<std::string> parts;
  for (std::size_t at = 0; at < all.size(); at += parts.back().size() + 1)
    parts.emplace_back(&all[at]);
  return parts;
}

void Communicator::together(const std::function<void()>& work) {
  // The first character distinguishes `InputError` from other errors.
  std::string fault;
  try {
    work();
  } catch (const InputError& error) {
    fault = fmt::format("i{}", error.what());
  } catch (const std::runtime_error& error) {
    fault = fmt::format("r{}", error.what());
  }
  const int first =
      size() - static_cast<int>(combine_all(fault.empty() ? 0 : size() - rank(), Reduction::max));
  if (first == size()) return;
  fault = broadcast(fault, first);
  if (fault[0] == 'i') throw InputError(fault.substr(1));
  throw std::runtime_error(fault.substr(1));
}

void Communicator::collect(std::string text, const std::function<void(std::string_view)>& take) {
  std::vector<double> lengths(size(), 0);
  lengths[rank()] = static_cast<double>(text.size());
  combine_all(lengths, Reduction::sum);
  if (rank() > 0) {
    if (!text.empty()) send_and_receive({{0, std::as_writable_bytes(std::span(text))}}, {});
    return;
  }
  take(text);
  for (int peer = 1; peer < size(); ++peer) {
    text.resize(static_cast<std::size_t>(lengths[peer]));
    if (!text.empty()) send_and_receive({}, {{peer, std::as_writable_bytes(std::span(text))}});
    take(text);
  }
}

}  // namespace tilewise
