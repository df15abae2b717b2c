#pragma once

#include "io/volume.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// Replaces a variable with a volume of as many entries. Each rank reads its own shard.
void load_variable(Variables& variables, const std::string& name, const Volume& source);
void write_variable(Variables& variables, const std::string& name, const Array& values);
/// Every variable that a checkpoint would have, whole. All ranks call this together.
std::map<std::string, Array> read_variables(Runtime& runtime);

}  // namespace tilewise
