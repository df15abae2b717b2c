#pragma once

#include "compiler/compile.hpp"
#include "compiler/paging.hpp"

namespace tilewise {

/// One rank runs the tiles of a split in turn, and keeps on disk what does not fit its arena.
struct OutOfCore {
  Mesh tiles;
  Index arena_bytes = 0;
};

/// The programs of all tiles as one sequence, in which messages are copies.
struct OutOfCoreProgram {
  struct Action {
    enum class Kind : std::uint8_t {
      /// Runs `kernels[index]`. Its uses are the operands, the results and the workspace.
      compute,
      /// Fills its use from `feeds[index]`.
      feed,
      /// Copies `bytes` from its first use to its second.
      copy,
      /// Likewise, but combines them with what is there, by `reductions[index]`.
      reduce,
      /// Its use is `deliveries[index]`.
      deliver,
      yield,
    };

    Kind kind;
    int index = 0;
    Index bytes = 0;
  };

  /// A box of an output. An update has the name of its variable instead of a number.
  struct Delivery {
    int output;
    std::string variable;
    Layout layout;
  };

  /// One for each of `steps`.
  std::vector<Action> actions;
  /// A negative buffer `~i` is `variables[i]`.
  PagedSteps steps;
  Paging paging;
  std::vector<std::shared_ptr<Kernel>> kernels;
  std::vector<std::pair<steps::Feed, Layout>> feeds;
  std::vector<std::pair<DType, Reduction>> reductions;
  std::vector<Delivery> deliveries;
  /// Whole, on one rank.
  std::vector<Declaration> variables;
  std::vector<Type> outputs;
  /// The step of the yield, or else the number of steps.
  Index yield = 0;

  /// About what the program itself takes of memory.
  Index own_bytes() const;
};

/// `graph` has one rank for each tile, and replicated variables. Its updates become outputs, which
/// come after the others of the forward pass.
struct TiledGraph {
  TiledGraph(Graph graph, const Backends& backends, CompileOptions options);

  /// For each output of `split`, its number in the original graph or its variable.
  std::vector<OutOfCoreProgram::Delivery> targets;
  SplitGraph split;
};

/// The bytes that the largest step of a program needs in memory at once.
Index largest_step_bytes(const Program& program);
/// About what `OutOfCoreProgram::own_bytes` gets from a tile with this program.
Index bytes_per_tile(const Program& program);

/// Throws if a step needs more than `arena_bytes`.
OutOfCoreProgram compile_out_of_core(const TiledGraph& graph, const Backends& backends,
                                     Index arena_bytes);

}  // namespace tilewise
