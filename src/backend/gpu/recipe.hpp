#pragma once

#include <variant>

#include "backend/backend.hpp"
#include "device/driver.hpp"

namespace tilewise::gpu {

/// An offset into a tensor or the workspace, resolved at launch.
struct Address {
  static constexpr int workspace = -1;

  /// An index into the call's operands and then its results, or `workspace`.
  int tensor;
  /// In bytes.
  Index offset = 0;
};

/// The CUDA C++ body of a kernel. The code refers to its addresses as `p0`, `p1` and so on, to its
/// block index as `block`, and to its shared memory as `pool`.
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

/// A sequence of launches that implements a call.
struct Recipe {
  /// Returns the start of a new part of the workspace.
  Address reserve(Index bytes) {
    return {Address::workspace,
            std::exchange(workspace_bytes, workspace_bytes + round_up(bytes, 256))};
  }

  std::vector<Action> actions;
  Index workspace_bytes = 0;
  Index reread_bytes = 0;
  /// A notice for the user if this recipe is chosen.
  std::string_view caveat;
};

/// Alternatives, best first. The last uses no library convolution, and so always works.
using Recipes = std::vector<Recipe>;

/// Code generation options. Tests lower the limits, so that small tensors exceed them.
struct Settings {
  Tf32 tf32;
  /// Allows Winograd and FFT algorithms in convolutions.
  bool allows_transforms = true;
  /// From this size on, indices have 64 bits, and library convolutions are split into pieces.
  Index large_entries = Index{1} << 30;
  /// The number of threads that saturates the GPU. Reductions are spread over about this many.
  Index busy_threads = Index{1} << 18;
};

/// A box of a tensor, at an address.
struct View {
  Address address;
  Layout layout;
  /// The byte offset of the view's start from an aligned address.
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
