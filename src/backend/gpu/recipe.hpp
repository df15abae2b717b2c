#pragma once

#include <variant>

#include "backend/backend.hpp"
#include "device/driver.hpp"

namespace tilewise::gpu {

/// A place that is known once a kernel has its addresses.
struct Address {
  static constexpr int workspace = -1;

  /// One of the call's, counting operands and then results.
  int tensor;
  /// In bytes.
  Index offset = 0;
};

/// CUDA C++ statements for each thread of some blocks. They know their addresses as `p0`, `p1` and
/// so on, their block's number as `block`, and its shared memory as `pool`.
struct Routine {
  std::string code;
  Index blocks = 0;
  Index shared_bytes = 0;
};

/// One launch.
struct Action {
  std::variant<Routine, Product, Convolution> work;
  std::vector<Address> addresses;
};

/// A way to carry out a call.
struct Recipe {
  /// Returns the start of a new part of the workspace.
  Address reserve(Index bytes) {
    return {Address::workspace,
            std::exchange(workspace_bytes, workspace_bytes + round_up(bytes, 256))};
  }

  std::vector<Action> actions;
  Index workspace_bytes = 0;
  /// What the user is told if this is the one that runs.
  std::string_view caveat;
};

/// From the best on. The last needs no convolution of the library's, and so always works.
using Recipes = std::vector<Recipe>;

/// What kernels may do. Tests lower the limits, so that small tensors pass them.
struct Settings {
  bool allows_tf32 = false;
  /// Winograd's algorithm and FFTs, in convolutions.
  bool allows_transforms = true;
  /// From this size on, indices have 64 bits, and the library gets convolutions in pieces.
  Index large_entries = Index{1} << 30;
  /// How many threads keep the GPU busy. Reductions are spread over about this many.
  Index busy_threads = Index{1} << 18;
};

/// A box of a tensor, at an address.
struct View {
  Address address;
  Layout layout;
  /// How many bytes its start is past an aligned address.
  Index misalignment = 0;

  static View of(const Call& call, int tensor) {
    return {{tensor}, call.layout(tensor), call.offsets.empty() ? 0 : call.offsets[tensor]};
  }

  View part(const Box& box) const {
    const Index skipped = volume(box) == 0 ? 0 : layout.offset_of(box) * size_of(layout.dtype);
    return {{address.tensor, address.offset + skipped},
            {layout.dtype, box, layout.strides},
            misalignment + skipped};
  }
};

}  // namespace tilewise::gpu
