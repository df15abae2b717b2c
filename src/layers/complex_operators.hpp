#pragma once

#include <optional>
#include "ops/complex.hpp"

namespace tilewise {

struct ComplexOperator {
  int inputs;
  std::function<Complex(const std::vector<Complex>& inputs, double constant)> apply;
  /// It gives a real number from a complex one, so a real layer leaves its input complex.
  bool takes_apart = false;
};

/// Null if the operator of this name has no meaning for complex numbers.
const ComplexOperator* find_complex_operator(const std::string& name);

}  // namespace tilewise
