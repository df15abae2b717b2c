#pragma once

#include <map>
#include <span>

#include "compiler/compile.hpp"
#include "runtime/executor.hpp"

namespace tilewise {

/// This rank's box of a tensor, dense and row-major, in memory that the caller owns. That is on the
/// host, or if the graph has its tensors on a GPU, anywhere. A GPU uses it on its compute stream.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;
  /// Instead of `data`, for an input: writes a box of the whole tensor, dense and row-major.
  std::function<void(const Layout&, std::byte*)> read;
  /// Instead of `data`, for an output: takes each box of it that this rank has.
  OutputSink write;
};

/// By the name of an input or a variable.
using Tensors = std::map<std::string, TensorView>;

struct FunctionOptions {
  /// Of inputs and variables, by name. Every rank passes all of an input that is not listed, and
  /// reads just the boxes that it needs. Other variables are sharded as their first reader needs.
  std::map<std::string, Split> shardings;
  /// By output number. Every rank gets all of an output that is not listed.
  std::map<int, Split> output_shardings;
  /// The inputs and variables whose gradients `backward` computes. Empty: no backward pass.
  Names differentiable;
  CompileOptions compile;
  /// Kernels write outputs and gradients straight into the caller's tensors where they can. Those
  /// must then overlap no other tensor, and the frame does not hold them.
  bool writes_in_place = false;
  /// If set, the graph's ranks are tiles, which the job's one rank runs in turn in an arena of this
  /// size, with the rest on disk. No tensor may have a sharding.
  std::optional<Index> out_of_core_bytes;
};

/// One run of a function. It owns the values that the backward pass needs, so several forward
/// passes may await theirs. Its memory returns to the function's pool when it is destroyed.
class Frame {
 public:
  /// All of an output that is not sharded. Outputs last until any function of the runtime runs.
  Array output(int index) const;
  /// Passes this rank's entries of an output to `use`, on the host.
  void lend_output(int index, const OutputSink& use) const;

 private:
  friend class Function;

  struct Pool;
  struct Recycle {
    std::shared_ptr<Pool> pool;
    void operator()(Execution* executor) const;
  };

  explicit Frame(const std::shared_ptr<Pool>& pool);

  std::unique_ptr<Execution, Recycle> executor_;
};

/// A graph, compiled once for this rank. The forward and backward passes are one program with a
/// yield between them, so fusion, activation checkpointing and the memory plan see both.
///
/// All ranks make the same calls in the same order. Bad arguments throw `InputError` before
/// anything runs. The runtime must outlive the function and its frames.
class Function {
 public:
  /// Compiles without communicating, and takes no memory for tensors yet.
  Function(Runtime& runtime, Graph&& graph, const FunctionOptions& options = {});

  /// Which box of an input or a variable, and of its gradient, each rank passes.
  const Distribution& sharding(const std::string& name) const { return find(name).sharding; }
  DType dtype(const std::string& name) const { return find(name).type.dtype; }
  /// The same for an output and its gradient.
  const Distribution& output_sharding(int index) const { return find_output(index).sharding; }
  DType output_dtype(int index) const { return find_output(index).type.dtype; }

  /// Uses the caller's memory as this rank's box of a variable, without a copy. Every run reads it,
  /// and updates write it. It is dense, row-major and on the variable's device, and must not change
  /// between a forward pass and its backward pass.
  void adopt(const std::string& variable, const Type& box, Memory memory);
  /// Takes the memory now that the first run would take. New variables get their initial values.
  void allocate();

  /// Fills `outputs`, and applies the graph's updates. The frame does not refer to the arguments.
  /// If the graph does not gather its outputs, each rank fills just its part of the whole tensors,
  /// here and in `backward`.
  Frame forward(const Tensors& inputs, std::span<const TensorView> outputs);
  /// Overwrites each of `gradients`, which may leave out some of the differentiable tensors.
  /// It does not read the gradients of outputs that are not floats.
  void backward(Frame&& frame, std::span<const TensorView> output_gradients,
                const Tensors& gradients);

  /// A second frame with the same contents, for a second backward pass.
  Frame copy(const Frame& frame);
  /// Frees the memory of the frames that are not in use.
  void release_frames();

  /// A forward pass that asks `feed` for its inputs, and leaves its outputs in the frame. If there
  /// is a sink for the first output, it gets each box of that instead.
  Frame run(const Feeder& feed, Index ticket = 0, const OutputSink& first_output = {});
  /// Starts copying the inputs of a later `run` to the GPU, and returns the ticket for that run.
  Index prefetch(const Feeder& feed);

  int output_count() const { return count_of(outputs_); }
  /// Out of core, it has only the variables and the size of the arena.
  const Program& program() const;

 private:
  void check(const TensorView& view, const Declaration& tensor, std::string_view role) const;
  void check_frame(const Frame& frame) const;
  void check_outputs(std::span<const TensorView> views, bool are_gradients) const;
  /// Runs a stage, and fills `targets`, which are by output number.
  void run_into(const Frame& frame, Stage stage, const Tensors& inputs,
                const std::map<int, const TensorView*>& targets) const;
  /// Null unless the graph has its tensors on a GPU.
  gpu::Driver* copying_driver() const;
  const Declaration& find(const std::string& name) const;
  const Declaration& find_output(int index) const;

  Runtime& runtime_;
  std::map<std::string, Declaration> inputs_;
  std::map<std::string, Declaration> variables_;
  /// Each has the name of the input that brings its gradient.
  std::vector<Declaration> outputs_;
  Names differentiable_;
  bool writes_in_place_;
  std::shared_ptr<Frame::Pool> pool_;
};

}  // namespace tilewise
