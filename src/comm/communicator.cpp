#include "comm/communicator.hpp"

namespace tilewise {

double Communicator::combine_all(double value, Reduction reduction) {
  const auto combination = all_reduce(
      axis_range(0, size()), std::as_writable_bytes(std::span(&value, 1)), DType::f64, reduction);
  combination->start();
  combination->wait();
  return value;
}

}  // namespace tilewise
