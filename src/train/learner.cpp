#include "train/learner.hpp"

#include <chrono>
#include <cmath>
#include <cstring>

#include "train/initializers.hpp"

namespace tilewise {

Learner::Learner(Model& definition, Data& samples, Runtime& engine, Arrangement arrangement,
                 int io_threads)
    : model(definition),
      data(samples),
      runtime(engine),
      arrangement_(std::move(arrangement)),
      loader_(io_threads),
      mixup_(data.samplers.contains(Mode::train) ? Mixup::of(model) : std::nullopt) {
  model.place(arrangement_.placement);
  declare_variables();
}

void Learner::declare_variables() {
  for (const Factor& factor : model.factors()) {
    runtime.variables.declare(
        {factor.average(),
         {DType::f64, factor.shape},
         0,
         Distribution::replicated(factor.shape, runtime.communicator.size())});
  }
  for (const Declaration& variable : declare_weights(model, arrangement_))
    in_context(model.weights().all().at(variable.name).place,
               [&] { runtime.variables.declare(variable); });
}

void Learner::initialize_weights() {
  for (const auto& [name, weights] : model.weights().all())
    runtime.variables.fill(name, initial_values(weights, trainer_stream(model.experiment())));
}

void Learner::load(const std::string& variable, const Volume& source) {
  const Type& type = runtime.variables.type(variable);
  ensure(entries(type.shape) == entries(source.shape), "a variable is loaded from another size");
  runtime.variables.replace(variable, [&](const Box& box, std::byte* target) {
    with_type(type.dtype, [&]<class T>() {
      read_reshaped(source, type.shape, box, std::span(reinterpret_cast<T*>(target), volume(box)));
    });
  });
}

std::map<std::string, Array> Learner::read_variables() {
  std::map<std::string, Array> all;
  for (const std::string& name : runtime.variables.names()) {
    if (!name.ends_with(gradient_suffix)) all[name] = runtime.read(name);
  }
  return all;
}

void Learner::write_variable(const std::string& name, const Array& values) {
  ensure(std::ssize(values.values) == entries(runtime.variables.shape(name)),
         "a variable is set from another size");
  runtime.variables.fill(name, [&](Index first, std::span<double> part) {
    std::copy_n(values.values.begin() + first, part.size(), part.begin());
  });
}

void Learner::revise(proto::LbannPB root) {
  const std::map<std::string, Array> before = read_variables();
  ahead_ = {};
  loaded_ = {};
  scatters_.clear();
  if (runtime.trace != nullptr || runtime.profile != nullptr) retired_.push_back(std::move(plans_));
  plans_.clear();
  Variables& variables = runtime.variables;
  variables.clear();
  model.revise(std::move(root));
  arrangement_.options.homes = homes_for(model.build({Purpose::train, true, workload_[0].batch}));
  declare_variables();
  initialize_weights();
  prepare(workload_);
  const auto fits = [&](const std::string& name) {
    return before.contains(name) && variables.has(name) &&
           variables.shape(name) == before.at(name).shape;
  };
  for (const auto& [name, values] : before) {
    const bool has_new_weights = before.contains(owner_of(name)) && !fits(owner_of(name));
    if (fits(name) && (!has_new_weights || is_hyperparameter(name, values.shape)))
      write_variable(name, values);
  }
}

void Learner::forget_samples() {
  ahead_ = {};
  loaded_ = {};
  loader_.expect({});
}

bool Learner::has_reached_limit() const {
  const Limits& limits = model.algorithm().limits;
  return standing.is_stopped || epochs_done() >= limits.epochs || steps_done() >= limits.steps ||
         (limits.seconds && standing.seconds >= *limits.seconds);
}

Index Learner::prefetch_bytes() const {
  Index bytes = 0;
  for (const auto& [request, own] : plans_)
    bytes = std::max(bytes, own.program().fed_bytes(data.slow_fields()));
  if (data.is_scattered()) return 2 * bytes * runtime.communicator.size();
  return loader_.reads_ahead() ? 2 * bytes : 0;
}

void Learner::prepare(const std::vector<GraphRequest>& workload) {
  workload_ = workload;
  for (const auto& [request, runs] : graphs_of(workload, arrangement_.micro_batch)) plan(request);
}

Plan& Learner::plan(const GraphRequest& request) {
  if (const auto known = plans_.find(request); known != plans_.end()) return known->second;
  return plans_.try_emplace(request, runtime, model.build(request), arrangement_.options)
      .first->second;
}

std::vector<Learner::Turn> Learner::turns_of(GraphRequest request, const MiniBatch& batch,
                                             Index at_step) {
  // Other passes find the layers as the last training step left them.
  const Index turn_of_layers = at_step - standing.round_step - (batch.mode == Mode::train ? 0 : 1);
  if (turn_of_layers >= 0) request.frozen = model.alternation().frozen_at(turn_of_layers);
  // Each of their mini-batches needs random numbers of its own, under a key that is exact in
  // double.
  const RandomStream keys{static_cast<std::uint64_t>(batch.mode)};
  const Index key = batch.mode == Mode::train
                        ? at_step
                        : static_cast<Index>(keys.bits(batch.pass, batch.places.begin) >> 12);
  std::vector<Turn> turns;
  for (const auto& [own, samples] : parts_of(request, arrangement_.micro_batch)) {
    const Interval places = {batch.places.begin + samples.begin, batch.places.begin + samples.end};
    turns.push_back(
        {&plan(own), {batch.mode, batch.pass, places}, samples.begin, key, batch.places.size()});
  }
  return turns;
}

void Learner::feed(const Turn& turn, const std::string& name, const Shape& shape, const Layout& box,
                   std::byte* target) {
  if (name == step_input || name == first_sample_input) {
    const auto count = static_cast<double>(name == step_input ? turn.step : turn.first_sample);
    std::memcpy(target, &count, sizeof count);
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  if (!loaded_.samples) {
    // One thread cannot keep up with a GPU.
    loader_.read(data.samplers.at(turn.samples.mode).dataset(), data.draws(turn.samples),
                 {name, shape, box}, target, runtime.gpu != nullptr);
  } else if (box.bytes() > 0) {
    std::ranges::copy(loaded_.samples->of({name, shape, box}), target);
  }
  if (mixup_ && turn.samples.mode == Mode::train) blend(turn, {name, shape, box}, target);
  data_seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<Draw> Learner::mixup_partners(const Turn& turn) const {
  if (!mixup_) return {};
  const std::vector<Mixup::Blend> all = mixup_->blends(turn.step, turn.whole_batch);
  const Index first = turn.samples.places.begin - turn.first_sample;
  const std::vector<Draw> draws =
      data.draws({Mode::train, turn.samples.pass, {first, first + turn.whole_batch}});
  std::vector<Draw> partners;
  for (const Mixup::Blend& each :
       std::span(all).subspan(turn.first_sample, turn.samples.places.size()))
    partners.push_back(draws[each.partner]);
  return partners;
}

void Learner::blend(const Turn& turn, const Need& need, std::byte* target) {
  if (!mixup_ || need.box.bytes() == 0) return;
  const std::vector<Mixup::Blend> all = mixup_->blends(turn.step, turn.whole_batch);
  const std::span blends = std::span(all).subspan(turn.first_sample, turn.samples.places.size());
  with_type(need.box.dtype, [&]<class T>() {
    std::vector<T> others(volume(need.box.box));
    auto* const bytes = reinterpret_cast<std::byte*>(others.data());
    if (loaded_.partners) {
      std::ranges::copy(loaded_.partners->of(need), bytes);
    } else {
      loader_.read(data.samplers.at(Mode::train).dataset(), mixup_partners(turn), need, bytes,
                   runtime.gpu != nullptr);
    }
    const Interval samples = need.box.box[0];
    const Index size = std::ssize(others) / samples.size();
    for (Index i = 0; i < std::ssize(others); ++i) {
      T& own = reinterpret_cast<T*>(target)[i];
      own = std::lerp(others[i], own, static_cast<T>(blends[samples.begin + i / size].share));
    }
  });
}

std::vector<Need> Learner::needs_of(const Turn& turn) const {
  std::vector<Need> needs;
  for (const Step& action : turn.plan->program().steps) {
    const auto* input = std::get_if<steps::Feed>(&action.action);
    if (input == nullptr || !data.fields.contains(input->name)) continue;
    const Need need{input->name, input->shape, action.writes[0].layout};
    if (std::ranges::count(needs, need) == 0) needs.push_back(need);
  }
  return needs;
}

const Scatter& Learner::scatter_for(const Turn& turn) {
  if (const auto known = scatters_.find(turn.plan); known != scatters_.end()) return known->second;
  return scatters_.try_emplace(turn.plan, runtime.communicator, needs_of(turn)).first->second;
}

void Learner::prefetch(std::span<const Turn> turns) {
  // This frees its memory for the next order.
  if (loaded_.turn != turns[0]) loaded_ = {};
  std::vector<Order> orders;
  for (const Turn& turn : turns) {
    const auto& dataset = data.samplers.at(turn.samples.mode).dataset();
    if (!dataset->open || turn.samples.places.empty() || orders.size() == 2) continue;
    orders.push_back({dataset, data.draws(turn.samples),
                      dataset->is_scattered ? scatter_for(turn).needs_to_read() : needs_of(turn)});
  }
  std::erase_if(orders, [](const Order& order) { return order.needs.empty(); });
  loader_.expect(orders);
}

void Learner::load_unstable_samples(const Turn& turn) {
  if (loaded_.turn == turn) return;
  loaded_ = {};
  const auto& dataset = data.samplers.at(turn.samples.mode).dataset();
  if (!dataset->open || dataset->is_stable || turn.samples.places.empty()) return;
  const auto load = [&](const std::vector<Draw>& draws) {
    return dataset->is_scattered ? scatter_for(turn).run(loader_, dataset, draws)
                                 : loader_.deliver({dataset, draws, needs_of(turn)});
  };
  const auto start = std::chrono::steady_clock::now();
  loaded_ = {turn, load(data.draws(turn.samples)),
             mixup_ && turn.samples.mode == Mode::train ? load(mixup_partners(turn)) : nullptr};
  data_seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Learner::run_turn(const Turn& turn) {
  load_unstable_samples(turn);
  const auto feeder = std::bind_front(&Learner::feed, this, turn);
  turn.plan->run(std::cref(feeder), std::exchange(ahead_, {}) == turn ? ticket_ : 0);
}

void Learner::read_ahead(const Turn& turn) {
  load_unstable_samples(turn);
  const auto feeder = std::bind_front(&Learner::feed, this, turn);
  ticket_ = turn.plan->read_ahead(std::cref(feeder));
  ahead_ = turn;
}

void Learner::run_turns(Purpose purpose, const MiniBatch& batch,
                        const std::optional<MiniBatch>& next,
                        const std::function<bool(const Turn&)>& after) {
  std::vector<Turn> turns =
      turns_of({purpose, batch.mode == Mode::train, batch.places.size()}, batch, step);
  const int own = count_of(turns);
  if (next) {
    turns.push_back(
        turns_of({purpose_of(next->mode), next->mode == Mode::train, next->places.size()}, *next,
                 step + (purpose == Purpose::train ? 1 : 0))[0]);
  }
  for (int number = 0; number < own; ++number) {
    prefetch(std::span(turns).subspan(number));
    run_turn(turns[number]);
    if (runtime.gpu != nullptr && number + 1 < count_of(turns)) read_ahead(turns[number + 1]);
    if (!after(turns[number])) return;
  }
}

std::vector<Array> Learner::run(Purpose purpose, const MiniBatch& batch,
                                const std::optional<MiniBatch>& next) {
  std::vector<Array> outputs;
  run_turns(purpose, batch, next, [&](const Turn& turn) {
    // Each part's outputs are means over its own samples. Those of an update come after them.
    const Index samples = turn.samples.places.size();
    const double share = static_cast<double>(samples) / static_cast<double>(batch.places.size());
    for (int i = 0; i < count_of(turn.plan->program().outputs); ++i) {
      Array output = turn.plan->output(i);
      if (turn.first_sample > 0) {
        for (Index j = 0; j < std::ssize(output.values); ++j)
          outputs[i].values[j] += share * output.values[j];
        continue;
      }
      for (double& value : output.values) value *= samples == 0 ? 1 : share;
      outputs.push_back(std::move(output));
    }
    return purpose != Purpose::train || std::isfinite(outputs[0].values[0]);
  });
  return outputs;
}

std::vector<Array> Learner::show(const Names& layers, Look look, const MiniBatch& batch,
                                 bool is_training) {
  const int first = 1 + count_of(model.metrics());
  std::vector<Array> outputs;
  for (const Turn& turn : turns_of(
           {Purpose::evaluate, is_training, batch.places.size(), layers, {}, look}, batch, step)) {
    run_turn(turn);
    outputs.resize(turn.plan->program().outputs.size() - first);
    for (int i = 0; i < count_of(outputs); ++i) {
      const Array some = turn.plan->output(first + i);
      outputs[i] = {joined({turn.first_sample + some.shape[0]}, drop_front(some.shape)),
                    joined(std::move(outputs[i].values), some.values)};
    }
  }
  return outputs;
}

void Learner::predict(const MiniBatch& batch, const std::optional<MiniBatch>& next,
                      const std::function<void(const Volume&, const Box&)>& take) {
  run_turns(Purpose::evaluate, batch, next, [&](const Turn& turn) {
    turn.plan->lend_output(0, [&](const Layout& layout, const std::byte* entries) {
      Box box = layout.box;
      box[0] = {turn.samples.places.begin + box[0].begin, turn.samples.places.begin + box[0].end};
      take(volume_in_memory("", layout.shape(), encoding_of(layout.dtype),
                            {nullptr, {entries, static_cast<std::size_t>(layout.bytes())}}),
           box);
    });
    return true;
  });
}

}  // namespace tilewise
