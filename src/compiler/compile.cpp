#include "compiler/compile.hpp"

#include "compiler/arena.hpp"
#include "compiler/fuse.hpp"
#include "compiler/reuse.hpp"
#include "compiler/schedule.hpp"
#include "compiler/simplify.hpp"
#include "ir/verifier.hpp"

namespace tilewise {
namespace {

void build_kernels(Program& program, const Backend& backend) {
  for (Index i = 0; i < std::ssize(program.steps); ++i) {
    auto* compute = std::get_if<steps::Compute>(&program.steps[i].action);
    if (compute == nullptr) continue;
    compute->kernel = backend.compile(compute->call);
    compute->workspace = count_of(program.buffers);
    program.buffers.push_back(
        {.bytes = compute->kernel->workspace_bytes(), .lifetime = {i, i + 1}});
  }
}

}  // namespace

Program compile(Graph graph, const Backend& backend, int rank) {
  verify(graph);
  for (const auto pass : {simplify, fuse}) {
    pass(graph);
    verify(graph);
  }
  Program program = schedule(graph, partition(graph), choose_formats(graph, backend), rank);
  reuse_buffers(program);
  build_kernels(program, backend);
  plan_arena(program);
  return program;
}

Index planned_bytes(const Program& program) {
  Index bytes = program.arena_bytes;
  for (const Buffer& buffer : program.buffers) bytes += buffer.variable ? buffer.bytes : 0;
  return bytes;
}

}  // namespace tilewise
