#pragma once

#include <functional>

namespace tilewise::emulator {

/// Runs `thread(i)` for each of a block's threads, one at a time, in either direction.
void run_block(int threads, bool backwards, const std::function<void(int)>& thread);

/// For those threads: waits until all have called it.
void barrier();

}  // namespace tilewise::emulator
