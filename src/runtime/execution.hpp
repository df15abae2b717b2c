#pragma once

#include <functional>

#include "geometry/layout.hpp"

namespace tilewise {

/// Writes a box of the named input, densely and in row-major order. `shape` is the input's own or a
/// reshaping of it. If the program has its tensors on a GPU, the target is there, and the write is
/// work on the compute stream.
using Feeder = std::function<void(const std::string& name, const Shape& shape, const Layout& box,
                                  std::byte* target)>;

/// Takes a box of an output, dense and row-major, on the host.
using OutputSink = std::function<void(const Layout&, const std::byte*)>;

/// The part of a run before its yield, or after it. A program with no yield has just the first.
enum class Stage : std::uint8_t { forward, backward };

/// Runs a program, and owns the frame: what a run keeps across the yield. All ranks must run the
/// same stages of the same programs in the same order.
class Execution {
 public:
  Execution() = default;
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  virtual ~Execution() = default;

  /// A GPU may still be running when this returns. With a ticket that is still valid, the GPU's
  /// inputs are not read again.
  virtual void run(Stage stage, const Feeder& feed, Index ticket = 0) = 0;

  /// Makes runs compute an output in `memory`, which overlaps no other tensor, or in the arena
  /// again if that is null. Returns false if it stays in the arena: because it is sent, say, or
  /// because both stages use it. A new binding of the addresses also brings it back.
  virtual bool redirect_output(int /*index*/, std::byte* /*memory*/) { return false; }
  /// Makes the next run pass an output to `sink` box by box, and not keep it. Returns false if it
  /// keeps it anyway.
  virtual bool stream_output(int /*index*/, const OutputSink& /*sink*/) { return false; }
  /// Passes this rank's entries of an output to `use`. They last until any program of the runtime
  /// runs or allocates.
  virtual void lend_output(int index, const OutputSink& use) const = 0;
  /// The same, on whichever device they are.
  virtual void lend_output_in_place(int index, const OutputSink& use) const {
    lend_output(index, use);
  }

  /// Takes the contents of the frame of another execution of the same program.
  virtual void copy_frame(const Execution& other) = 0;
};

}  // namespace tilewise
