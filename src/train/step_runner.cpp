#include "train/step_runner.hpp"

#include <cmath>
#include <cstring>

namespace tilewise {
namespace {

std::vector<Need> needs_of(const Program& program, const FieldShapes& fields) {
  std::vector<Need> needs;
  for (const Step& step : program.steps) {
    const auto* input = std::get_if<steps::Feed>(&step.action);
    if (input == nullptr || !fields.contains(input->name)) continue;
    const Need need{input->name, input->shape, step.writes[0].layout};
    if (std::ranges::count(needs, need) == 0) needs.push_back(need);
  }
  return needs;
}

}  // namespace

StepRunner::StepRunner(Trainable& trainable, Data& samples, Engine& engine,
                       ExecutionStrategy strategy, std::vector<GraphRequest> workload,
                       int io_threads, std::optional<Mixup> mixup)
    : model(trainable),
      data(samples),
      runtime(engine.runtime()),
      engine_(engine),
      strategy_(std::move(strategy)),
      workload_(std::move(workload)),
      // One thread cannot keep up with a GPU.
      feeder_(data, runtime.communicator, mixup, io_threads, runtime.gpu != nullptr) {
  set_up();
}

void StepRunner::set_up() {
  key_ = model.cache_key() + key_of(strategy_);
  for (const Declaration& variable : model.extra_variables(runtime.communicator.size()))
    runtime.variables.declare(variable);
  const std::vector<WeightsSummary> weights = model.weights_summaries();
  for (int i = 0; const Declaration& variable : declare_weights(model, strategy_))
    in_context(weights[i++].place, [&] { runtime.variables.declare(variable); });
  for (const auto& [request, runs] : graphs_of(workload_, strategy_.micro_batch)) compiled(request);
}

void StepRunner::initialize_weights() {
  for (const WeightsSummary& weights : model.weights_summaries()) {
    if (!runtime.variables.was_offered(weights.name))
      runtime.variables.fill(weights.name, model.initial_values(weights.name));
  }
}

void StepRunner::rebuild() {
  release_samples();
  for (auto& [request, old] : std::exchange(in_use_, {})) {
    if (runtime.trace != nullptr || runtime.profile != nullptr) retired_.push_back(old.function);
  }
  engine_.clear_cache();
  runtime.variables.clear();
  strategy_.options.variable_shardings = variable_shardings_for(
      model.build({Purpose::train, true, workload_[0].batch}, strategy_.placement));
  set_up();
}

void StepRunner::release_samples() {
  prefetched_ = {};
  feeder_.clear();
}

Index StepRunner::prefetch_bytes() const {
  Index bytes = 0;
  for (const auto& [request, own] : in_use_)
    bytes = std::max(bytes, own.function->program().fed_bytes(data.slow_fields()));
  if (data.is_scattered()) return 2 * bytes * runtime.communicator.size();
  return feeder_.prefetches() ? 2 * bytes : 0;
}

const StepRunner::Compiled& StepRunner::compiled(const GraphRequest& request) {
  if (const auto known = in_use_.find(request); known != in_use_.end()) return known->second;
  FunctionOptions options{.compile = strategy_.options};
  if (strategy_.out_of_core) options.out_of_core_bytes = strategy_.out_of_core->arena_bytes;
  const std::shared_ptr<Function> function = engine_.function(
      key_ + key_of(request),
      [&] { return model.build_to_run(request, strategy_.graph_placement()); }, options);
  function->allocate();
  return in_use_[request] = {function, std::make_shared<std::vector<Need>>(
                                           needs_of(function->program(), data.fields))};
}

void StepRunner::append_runs(Schedule& schedule, GraphRequest request, const MiniBatch& batch,
                             Index at_step) {
  // Other passes freeze the layers that the last training step froze.
  const Index local_step = at_step - state.round_step - (batch.mode == Mode::train ? 0 : 1);
  if (local_step >= 0) request.frozen = model.frozen_at(local_step);
  // Each of their mini-batches needs random numbers of its own, under a key that is exact in
  // double.
  const RandomStream keys{static_cast<std::uint64_t>(batch.mode)};
  const Index key = batch.mode == Mode::train
                        ? at_step
                        : static_cast<Index>(keys.bits(batch.pass, batch.places.begin) >> 12);
  for (const auto& [own, samples] : parts_of(request, strategy_.micro_batch)) {
    const Interval places = {batch.places.begin + samples.begin, batch.places.begin + samples.end};
    const auto& [function, needs] = compiled(own);
    schedule.functions.push_back(function.get());
    schedule.batches.push_back(
        {{batch.mode, batch.pass, places}, samples.begin, batch.places.size(), key, needs});
  }
}

Feeder StepRunner::feeder_for(const MicroBatch& batch) {
  feeder_.begin(batch);
  return [this, &batch](const std::string& name, const Shape& shape, const Layout& box,
                        std::byte* target) {
    if (name != step_input && name != first_sample_input)
      return feeder_.read(batch, {name, shape, box}, target);
    const auto count = static_cast<double>(name == step_input ? batch.step : batch.first_sample);
    std::memcpy(target, &count, sizeof count);
  };
}

Frame StepRunner::run_one(Function& function, const MicroBatch& batch, const TileSink& take) {
  const OutputSink pass_on = [&](const Layout& layout, const std::byte* entries) {
    Box box = layout.box;
    box[0] = {batch.samples.places.begin + box[0].begin, batch.samples.places.begin + box[0].end};
    take(volume_in_memory("", layout.shape(), encoding_of(layout.dtype),
                          {nullptr, {entries, static_cast<std::size_t>(layout.bytes())}}),
         box);
  };
  return function.run(feeder_for(batch), std::exchange(prefetched_, {}) == batch ? ticket_ : 0,
                      take ? pass_on : OutputSink());
}

void StepRunner::run_each(
    Purpose purpose, const MiniBatch& batch, const std::optional<MiniBatch>& next,
    const std::function<bool(const Function&, const Frame&, const MicroBatch&)>& after,
    const TileSink& take) {
  Schedule schedule;
  append_runs(schedule, {purpose, batch.mode == Mode::train, batch.places.size()}, batch,
              state.step);
  const int own = count_of(schedule.batches);
  if (next) {
    append_runs(schedule, {purpose_of(next->mode), next->mode == Mode::train, next->places.size()},
                *next, state.step + (purpose == Purpose::train ? 1 : 0));
    schedule.batches.resize(own + 1);
  }
  const auto& [functions, batches] = schedule;
  for (int i = 0; i < own; ++i) {
    feeder_.prefetch(std::span(batches).subspan(i));
    const Frame frame = run_one(*functions[i], batches[i], take);
    if (runtime.gpu != nullptr && i + 1 < count_of(batches)) {
      ticket_ = functions[i + 1]->prefetch(feeder_for(batches[i + 1]));
      prefetched_ = batches[i + 1];
    }
    if (after && !after(*functions[i], frame, batches[i])) return;
  }
}

std::vector<Array> StepRunner::run(Purpose purpose, const MiniBatch& batch,
                                   const std::optional<MiniBatch>& next) {
  std::vector<Array> outputs;
  const auto collect = [&](const Function& function, const Frame& frame, const MicroBatch& part) {
    // Each micro-batch's outputs are means over its own samples. Those of an update come after
    // them.
    const Index samples = part.samples.places.size();
    const double share = static_cast<double>(samples) / static_cast<double>(batch.places.size());
    for (int i = 0; i < function.output_count(); ++i) {
      Array output = frame.output(i);
      if (part.first_sample > 0) {
        for (Index j = 0; j < std::ssize(output.values); ++j)
          outputs[i].values[j] += share * output.values[j];
        continue;
      }
      for (double& value : output.values) value *= samples == 0 ? 1 : share;
      outputs.push_back(std::move(output));
    }
    return purpose != Purpose::train || std::isfinite(outputs[0].values[0]);
  };
  run_each(purpose, batch, next, collect);
  return outputs;
}

std::vector<Array> StepRunner::probe(const Names& layers, LayerProbe kind, const MiniBatch& batch,
                                     bool is_training) {
  const int first = 1 + count_of(model.metrics());
  Schedule schedule;
  append_runs(schedule, {Purpose::evaluate, is_training, batch.places.size(), layers, {}, kind},
              batch, state.step);
  std::vector<Array> outputs(schedule.functions[0]->output_count() - first);
  for (int run = 0; const MicroBatch& part : schedule.batches) {
    const Frame frame = run_one(*schedule.functions[run++], part);
    for (int i = 0; i < count_of(outputs); ++i) {
      const Array some = frame.output(first + i);
      outputs[i] = {joined({part.first_sample + some.shape[0]}, drop_front(some.shape)),
                    joined(std::move(outputs[i].values), some.values)};
    }
  }
  return outputs;
}

void StepRunner::predict(const MiniBatch& batch, const std::optional<MiniBatch>& next,
                         const TileSink& take) {
  run_each(Purpose::evaluate, batch, next, {}, take);
}

}  // namespace tilewise
