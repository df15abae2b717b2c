#pragma once

#include <optional>
#include "ops/complex.hpp"

namespace tilewise {

struct ComplexOperator {
  int inputs;
  std::function<Complex(const std::vector<Complex>& inputs, double constant)> apply;
  /// True if it maps complex to real, so a real layer does not cast its input to real first.
  bool takes_apart = false;
};

/// Null if the named operator is not defined for complex numbers.
const ComplexOperator* find_complex_operator(const std::string& name);

}  // namespace tilewise
