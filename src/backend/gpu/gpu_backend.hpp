#pragma once

#include "backend/gpu/compiler.hpp"
#include "backend/gpu/tuner.hpp"

namespace tilewise::gpu {

/// A back end that plans but cannot load kernels or allocate, and so needs no GPU or toolkit.
std::unique_ptr<Backend> make_planning_backend(const Settings& settings);

/// Keeps references to all but the settings. With a tuner, all ranks must load together.
std::unique_ptr<Backend> make_backend(const Settings& settings, Driver& driver, Compiler& compiler,
                                      Notices& notices, Tuner* tuner = nullptr);

/// Compiles the kernels of either back end into the compiler's cache.
void precompile(std::span<Kernel* const> kernels, Compiler& compiler);

}  // namespace tilewise::gpu
