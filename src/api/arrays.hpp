#pragma once

#include "api/request.hpp"
#include "comm/communicator.hpp"
#include "data/given.hpp"

namespace tilewise {

/// A scalar has the shape 1. `name` is for messages.
Volume volume_of(const ArrayView& view, const std::string& name);

GivenByRole given_data(const std::map<std::string, Samples>& data);

/// The shapes and hashes of the entries, which tell ranks that have different data apart.
std::string digest_of(const std::map<std::string, Samples>& data);

/// Assembles a tensor from the ranks' tiles, which must be disjoint.
class TensorAssembler {
 public:
  TensorAssembler(DType dtype, const Shape& shape);

  void put(const Volume& tile, const Box& box);
  /// All ranks call this together.
  Tensor finish(Communicator& ranks) &&;

 private:
  Tensor whole_;
};

}  // namespace tilewise
