#pragma once

#include "backend/gpu/compiler.hpp"

namespace tilewise::gpu {

/// It plans, but can neither load kernels nor allocate, and so needs no GPU and no toolkit.
std::unique_ptr<Backend> make_planning_backend(const Settings& settings);

/// It keeps references to the last three.
std::unique_ptr<Backend> make_backend(const Settings& settings, Driver& driver, Compiler& compiler,
                                      Notices& notices);

/// Puts the kernels of either in the compiler's cache.
void precompile(std::span<Kernel* const> kernels, Compiler& compiler);

}  // namespace tilewise::gpu
