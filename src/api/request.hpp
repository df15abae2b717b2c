#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/progress.hpp"

// What goes into the calls of a Session, and what comes out.
// docs/reference/library.md describes them.

namespace tilewise {

/// The caller's numbers, which are never copied whole.
struct ArrayView {
  const void* data = nullptr;
  Shape shape;
  /// As NumPy spells it: "f4" is float, "f8" double, "i8" a 64-bit integer, and so on.
  std::string type = "f4";
  /// In entries. None stands for row-major order.
  Strides strides;
  /// Whatever keeps `data` alive. Without one, it must last until the call returns.
  std::shared_ptr<const void> owner;
  /// In place of `data`, for an array in storage: gives the entries from `begin` up to `end`, on
  /// any thread. Each rank asks for just its own boxes.
  std::function<ArrayView(const Shape& begin, const Shape& end)> read_box;
};

/// A dense row-major tensor of floats or doubles.
struct Tensor {
  DType dtype = DType::f32;
  Shape shape;
  std::vector<std::byte> bytes;

  template <class T> std::span<const T> values() const {
    ensure(sizeof(T) == size_of(dtype), "a tensor is read as another type");
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

/// By the `data_field` of an input layer.
using Fields = std::map<std::string, ArrayView>;

/// What a reader named "memory" serves.
struct Samples {
  /// Their first axis counts the samples. Every rank has all of them, and reads its own parts.
  Fields arrays;
  /// Without arrays, `fetch` gives each of `size` samples, on any thread. Rank 0 calls it, and
  /// sends the others their parts. A resumed run passes the same seeds.
  Index size = 0;
  std::function<Fields(Index index, std::uint64_t seed)> fetch;
  /// Any text that tells these from other samples. A run resumes only with the same.
  std::string identity;
};

/// Each is optional, and is called on the calling thread. What one throws ends the call.
struct Listener {
  /// On rank 0: what the program would print, and its notices.
  std::function<void(const std::string&)> line;
  std::function<void(const std::string&)> notice;
  /// On rank 0: up to ten times a second in training, and at the end of each epoch.
  std::function<void(const Progress&)> progress;
  /// On rank 0: an entry of the report's "passes", as JSON.
  std::function<void(const std::string&)> pass;
  /// On every rank: between mini-batches, up to twenty times a second.
  std::function<void()> poll;
  /// On rank 0: the scan that `predict_files` is working on, and the fraction of it that is done.
  std::function<void(const std::string&, double)> fraction;
};

struct Request {
  /// The text of an experiment file. A --prototext flag merges into it.
  std::string experiment;
  /// The program's, as in "--split=depth=2".
  std::vector<std::string> flags;
  /// By the role of their reader.
  std::map<std::string, Samples> data;
  Listener listener;
};

}  // namespace tilewise
