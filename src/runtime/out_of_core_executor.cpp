#include "runtime/out_of_core_executor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/tasks.hpp"
#include "geometry/box_copy.hpp"
#include "runtime/paging.hpp"

namespace tilewise {
namespace {

constexpr Index bytes_per_task = Index{1} << 20;

template <class Body> void share_bytes(Index bytes, const Body& body) {
  share_tasks(ceil_div(bytes, bytes_per_task), [&](Index task) {
    body(task * bytes_per_task, std::min(bytes_per_task, bytes - task * bytes_per_task));
  });
}

template <class T> void combine_into(T* totals, const T* terms, Index count, Reduction reduction) {
  if (reduction == Reduction::sum) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) totals[i] = combine(Reduction::sum, totals[i], terms[i]);
  } else {
    for (Index i = 0; i < count; ++i) totals[i] = combine(reduction, totals[i], terms[i]);
  }
}

}  // namespace

const ScratchFile& OutOfCoreExecutor::open_file() {
  if (!file_ || file_->is_inherited()) return file_.emplace(program_.paging.scratch_bytes);
  return *file_;
}

void OutOfCoreExecutor::run(Stage stage, const Feeder& feed, Index /*ticket*/) {
  using Kind = OutOfCoreProgram::Action::Kind;
  const std::map<int, OutputSink> sinks = std::exchange(sinks_, {});
  if (stage == Stage::backward && (!file_ || file_->is_inherited()))
    reject("a forked process cannot run the backward pass of its parent's call.");
  const ScratchFile& file = open_file();
  const Paging& paging = program_.paging;
  std::byte* const arena = runtime_.arenas({paging.memory_bytes, 0}).cpu;
  if (runtime_.poison) std::memset(arena, 0xFF, paging.memory_bytes);
  std::vector<std::byte*> variables;
  for (const Declaration& variable : program_.variables) {
    runtime_.variables.declare(variable);
    variables.push_back(runtime_.variables.address(variable.name));
  }
  const auto address = [&](const BufferUse& use) {
    return (use.buffer < 0 ? variables[~use.buffer] : arena) + use.offset;
  };
  const Index cut = std::min(program_.yield + 1, program_.steps.size());
  const auto [begin, end] =
      stage == Stage::forward ? Interval{0, cut} : Interval{cut, program_.steps.size()};
  for (Index step = begin; step < end; ++step) {
    page_for(step, paging, file, arena);
    const OutOfCoreProgram::Action& action = program_.actions[step];
    const std::span uses = program_.steps.uses_of(step);
    if (action.kind == Kind::compute) {
      Addresses at{.workspace = address(uses.back())};
      for (const BufferUse& use : uses.first(uses.size() - 1))
        (use.writes ? at.results : at.operands).push_back(address(use));
      program_.kernels[action.index]->run(at);
      if (runtime_.on_progress)
        runtime_.on_progress(static_cast<double>(step - begin) / static_cast<double>(end - begin));
    } else if (action.kind == Kind::feed) {
      const auto& [input, box] = program_.feeds[action.index];
      feed(input.name, input.shape, box, address(uses[0]));
    } else if (action.kind == Kind::copy) {
      share_bytes(action.bytes, [&](Index first, Index size) {
        std::memcpy(address(uses[1]) + first, address(uses[0]) + first, size);
      });
    } else if (action.kind == Kind::reduce) {
      const std::pair<DType, Reduction> how = program_.reductions[action.index];
      share_bytes(action.bytes, [&](Index first, Index size) {
        with_any_type(how.first, [&]<class T>() {
          combine_into(reinterpret_cast<T*>(address(uses[1]) + first),
                       reinterpret_cast<const T*>(address(uses[0]) + first),
                       size / Index{sizeof(T)}, how.second);
        });
      });
    } else if (action.kind == Kind::deliver) {
      deliver(program_.deliveries[action.index], address(uses[0]), sinks);
    }
  }
}

void OutOfCoreExecutor::deliver(const OutOfCoreProgram::Delivery& delivery,
                                const std::byte* entries, const std::map<int, OutputSink>& sinks) {
  const auto& [output, variable, layout] = delivery;
  const Index size = size_of(layout.dtype);
  if (!variable.empty()) {
    runtime_.variables.make_writable(variable);
    copy_to_box(runtime_.variables.address(variable), runtime_.variables.shape(variable),
                layout.box, size, entries);
  } else if (sinks.contains(output)) {
    sinks.at(output)(layout, entries);
  } else {
    const Shape& shape = program_.outputs[output].shape;
    outputs_[output].resize(tilewise::entries(shape) * size);
    copy_to_box(outputs_[output].data(), shape, layout.box, size, entries);
  }
}

bool OutOfCoreExecutor::stream_output(int index, const OutputSink& sink) {
  sinks_[index] = sink;
  return true;
}

void OutOfCoreExecutor::lend_output(int index, const OutputSink& use) const {
  const auto& [dtype, shape] = program_.outputs[index];
  use(Layout::dense(dtype, whole_box(shape), row_major_order(count_of(shape))),
      outputs_.contains(index) ? outputs_.at(index).data() : nullptr);
}

void OutOfCoreExecutor::copy_frame(const Execution& other) {
  const std::optional<ScratchFile>& source = dynamic_cast<const OutOfCoreExecutor&>(other).file_;
  if (!source) internal_error("a frame has not run");
  const ScratchFile& target = open_file();
  const Paging& paging = program_.paging;
  std::byte* const arena = runtime_.arenas({paging.memory_bytes, 0}).cpu;
  for (const PageTransfer& one : paging.transfers) {
    if (one.step > program_.yield) break;
    if (!one.is_store) continue;
    source->read(one.in_file, std::span(arena, one.bytes));
    target.write(one.in_file, std::span(arena, one.bytes));
  }
}

}  // namespace tilewise
