#include "lbann/tournament.hpp"

#include <numeric>
#include "base/text.hpp"
#include "lbann/mutation.hpp"
#include "train/checkpointing/snapshot.hpp"

namespace tilewise {
namespace {

using Kind = Tournament::Kind;

template <class Config>
std::vector<Tournament::Criterion> criteria_of(const Config& config, const Model& model) {
  std::vector<Tournament::Criterion> criteria;
  for (const auto& [name, strategy] : config.metric_name_strategy_map())
    criteria.push_back({model.metric_index(name), strategy == Config::HIGHER_IS_BETTER});
  if (criteria.empty())
    reject(
        "it has no metric. Add one, as in metric_name_strategy_map {{ key: \"loss\" value: "
        "LOWER_IS_BETTER }}.");
  std::ranges::sort(criteria, {}, &Tournament::Criterion::metric);
  return criteria;
}

Index checked_contenders(std::uint64_t count, std::string_view field, const Model& model,
                         Notices& notices) {
  if (count < 1) reject("{} is 0. Use 1 or more trainers.", field);
  const int trainers = model.experiment().trainers;
  if (std::cmp_greater(count, trainers))
    notices.add("{} is {}, but the job has {} trainer(s)", field, count, trainers);
  return static_cast<Index>(std::min<std::uint64_t>(count, trainers));
}

Tournament from_algorithm(const proto::LTFB& ltfb, const Model& model, Notices& notices) {
  if (ltfb.stopping_criteria().max_tournaments() == 0)
    reject("max_tournaments is 0 or unset. Set it in the stopping_criteria of LTFB.");
  Tournament tournament{.rounds = static_cast<Index>(std::min<std::uint64_t>(
                            ltfb.stopping_criteria().max_tournaments(), Limits::none))};
  const auto strategy =
      ltfb.has_meta_learning_strategy() ? unpack(ltfb.meta_learning_strategy()) : nullptr;
  if (const auto* pairs = settings_as<proto::RandomPairwiseExchange>(strategy.get())) {
    const auto& exchange = pairs->exchange_strategy();
    const bool is_whole = !exchange.has_sendrecv_weights();
    tournament.criteria = criteria_of(*pairs, model);
    tournament.transfer = {is_whole,
                           is_whole || exchange.sendrecv_weights().exchange_hyperparameters(),
                           {exchange.weights_name().begin(), exchange.weights_name().end()}};
    if (exchange.has_checkpoint_file())
      tournament.folder = exchange.checkpoint_file().checkpoint_dir();
    tournament.mutation = pairs->mutation_strategy();
  } else if (const auto* cut = settings_as<proto::TruncationSelectionExchange>(strategy.get())) {
    tournament.kind = Kind::truncation;
    tournament.criteria = criteria_of(*cut, model);
    if (tournament.criteria.size() > 1)
      reject("a truncation ranks the trainers by one metric. Keep one.");
    tournament.contenders = checked_contenders(cut->truncation_k(), "truncation_k", model, notices);
  } else if (const auto* evolution = settings_as<proto::RegularizedEvolution>(strategy.get())) {
    tournament.kind = Kind::evolution;
    tournament.criteria = {
        {model.metric_index(evolution->metric_name()),
         evolution->metric_strategy() == proto::RegularizedEvolution::HIGHER_IS_BETTER}};
    tournament.contenders =
        checked_contenders(evolution->sample_size(), "sample_size", model, notices);
    tournament.mutation = evolution->mutation_strategy();
  } else {
    reject(
        "meta_learning_strategy must be a RandomPairwiseExchange, a TruncationSelectionExchange or "
        "a RegularizedEvolution.");
  }
  return tournament;
}

Tournament from_callback(const proto::Callback::CallbackLTFB& config, const Model& model,
                         Notices& notices) {
  const std::string way = or_default(config.communication_algorithm(), "sendrecv_weights");
  const bool is_whole = parse_choice<bool>(
      way, "communication_algorithm",
      {{"sendrecv_weights", false}, {"checkpoint_binary", true}, {"checkpoint_file", true}});
  if (way != "checkpoint_file") note_idle_fields(config, {"checkpoint_basedir"}, notices);
  return {.criteria = {{model.metric_index(config.metric()), !config.low_score_wins()}},
          .transfer = {is_whole, is_whole || config.exchange_hyperparameters(),
                       words(config.weights())},
          .folder =
              way == "checkpoint_file" ? std::optional(config.checkpoint_basedir()) : std::nullopt,
          .interval = checked_interval(config.batch_interval(), "batch_interval")};
}

Tournament checked(Tournament tournament, const Model& model, const Data& data) {
  if (data.batches(Mode::tournament) == 0)
    reject("there is no tournament data. Add a reader with that role, or set tournament_fraction.");
  const ExchangeOptions& transfer = tournament.transfer;
  for (const std::string& name : transfer.weights) model.weights().require_known(name);
  const bool reshapes =
      tournament.mutation.has_replace_convolution() || tournament.mutation.has_hybrid_mutation();
  if (reshapes && !(transfer.has_layers && transfer.weights.empty())) {
    reject(
        "a mutation of convolutions changes the weights' shapes. Exchange whole models, with "
        "checkpoint_binary and no weights_name.");
  }
  return tournament;
}

/// One tournament, as one trainer takes part in it.
class TournamentRound {
 public:
  TournamentRound(const Tournament& rules, Run& run)
      : rules_(rules),
        run_(run),
        runner_(run.runner),
        all_(run.population),
        number_(runner_.state.tournaments),
        order_(all_.size()) {
    require_same_rules();
    const double seed = all_.gather(
        static_cast<double>(trainer_stream(runner_.model.experiment()).bits(0, 0) >> 12))[0];
    std::iota(order_.begin(), order_.end(), 0);
    shuffle(order_, RandomStream{static_cast<std::uint64_t>(seed)}.named("tournament"), number_);
  }

  void in_pairs() {
    std::vector<int> partners = axis_range(0, all_.size());
    for (int i = 0; i + 1 < all_.size(); i += 2)
      std::swap(partners[order_[i]], partners[order_[i + 1]]);
    const int partner = partners[all_.index()];
    const ModelState own = ModelState::of(runner_);
    const ModelState other = rules_.folder
                                 ? through_files(partner)
                                 : ModelState::unpacked(all_.pass_on(own.packed(), partners));
    if (partner == all_.index()) return announce(partner, "it has no partner");

    const Pass ours = run_.evaluate(Mode::tournament, number_, true);
    adopt(runner_, other, rules_.transfer);
    const Pass theirs = run_.evaluate(Mode::tournament, number_, true);
    const bool holds = std::ranges::any_of(rules_.criteria, [&](const auto& criterion) {
      return merit(ours, criterion) >= merit(theirs, criterion);
    });
    const int metric = rules_.criteria[0].metric;
    announce(
        holds ? all_.index() : partner,
        fmt::format("{} is {:g}, and {:g} for trainer {}", runner_.model.metrics()[metric].name,
                    ours.metric(metric), theirs.metric(metric), partner));
    holds ? adopt(runner_, own) : apply_mutation();
  }

  void by_truncation() {
    std::ranges::sort(order_);
    rank_contenders();
    std::vector<int> sources(all_.size());
    for (int place = 0; place < all_.size(); ++place)
      sources[order_[place]] = static_cast<int>(order_[place % rules_.contenders]);
    replace(sources);
  }

  void by_evolution() {
    order_.resize(rules_.contenders);
    rank_contenders();
    std::vector<int> sources = axis_range(0, all_.size());
    const Index oldest = number_ % all_.size();
    sources[oldest] = static_cast<int>(order_[0]);
    replace(sources);
    if (oldest == all_.index()) apply_mutation();
  }

 private:
  /// Trainers may have files of their own. In pairs, each judges by its own metrics.
  void require_same_rules() {
    std::string outline = fmt::format("{} {} {}", static_cast<int>(rules_.kind), rules_.contenders,
                                      rules_.folder.has_value());
    if (rules_.kind != Kind::pairwise) {
      const auto [metric, prefers_high] = rules_.criteria[0];
      outline += fmt::format(" {} {}", prefers_high, runner_.model.metrics()[metric].name);
    }
    const std::vector<double> digests =
        all_.gather(static_cast<double>(RandomStream{}.named(outline).key >> 12));
    if (std::ranges::count(digests, digests[0]) < all_.size())
      reject("the trainers have different rules for their tournaments. Give all the same.");
  }

  /// More is better, and what is not finite is the worst.
  static double merit(const Pass& pass, const Tournament::Criterion& criterion) {
    const double value = pass.metric(criterion.metric);
    return std::isfinite(value) ? (criterion.prefers_high ? value : -value) : -HUGE_VAL;
  }

  void rank_contenders() {
    const Pass own = run_.evaluate(Mode::tournament, number_, true);
    const int metric = rules_.criteria[0].metric;
    score_ = fmt::format("{} is {:g}", runner_.model.metrics()[metric].name, own.metric(metric));
    const std::vector<double> merits = all_.gather(merit(own, rules_.criteria[0]));
    std::ranges::stable_sort(order_, std::greater(),
                             [&](Index trainer) { return merits[trainer]; });
  }

  void replace(const std::vector<int>& sources) {
    const int own = all_.index();
    const bool gives = std::ranges::count(sources, own) > (sources[own] == own ? 1 : 0);
    const std::string bytes = all_.pass_on(gives ? ModelState::of(runner_).packed() : "", sources);
    if (sources[own] != own) adopt(runner_, ModelState::unpacked(bytes));
    announce(sources[own], score_);
  }

  ModelState through_files(int partner) {
    const auto folder_of = [&](int trainer) {
      return std::filesystem::path(rules_.folder.value_or("")) / "tournament" /
             fmt::format("trainer{}", trainer);
    };
    replace_checkpoint(all_.own(), folder_of(all_.index()), snapshot_of(runner_, run_.history));
    // Trainers synchronize here, and again before they write anew.
    const std::vector<double> steps = all_.gather(static_cast<double>(runner_.state.step));
    const auto found =
        Checkpoint::find(all_.own(), folder_of(partner), Checkpoint::Damaged::leave, run_.notices);
    if (!found || static_cast<double>(found->step()) != steps[partner]) {
      reject("trainer {} does not see the model in '{}'. Use a file system that all ranks share.",
             all_.index(), folder_of(partner).string());
    }
    return ModelState::of(*found);
  }

  void apply_mutation() {
    const RandomStream stream =
        personal_stream(model_of(runner_)).named(fmt::format("mutation {}", number_));
    if (std::optional<Mutant> mutant = mutate(model_of(runner_), rules_.mutation, stream)) {
      say("mutation: " + mutant->description);
      revise(runner_, std::move(mutant->root));
    } else if (choice_of(rules_.mutation) && !rules_.mutation.has_null_mutation()) {
      run_.notices.add("a mutation found no layer that it could replace");
    }
  }

  void announce(int winner, const std::string& reason) {
    say(fmt::format("goes on with the model of trainer {} ({})", winner, reason));
  }
  void say(const std::string& what) {
    run_.console.line(fmt::format("{} (instance {}) round {} {}", model_of(runner_).name(),
                                  all_.index(), number_, what));
  }

  const Tournament& rules_;
  Run& run_;
  StepRunner& runner_;
  TrainerGroup& all_;
  Index number_;
  /// Trainers, at random until they are ranked.
  std::vector<Index> order_;
  std::string score_;
};

}  // namespace

std::optional<Tournament> Tournament::of(const Model& model, const Data& data, Notices& notices) {
  const Experiment& experiment = model.experiment();
  std::optional<Tournament> found;
  if (const auto& ltfb = model.algorithm().ltfb) {
    in_context(experiment.where(experiment.root.trainer().training_algorithm()) + ": LTFB",
               [&] { found = checked(from_algorithm(*ltfb, model, notices), model, data); });
  }
  for_each_callback(experiment, [&](const proto::Callback& spec) {
    if (!spec.has_ltfb()) return;
    if (found) reject("the experiment has tournaments already. Keep one kind.");
    found = checked(from_callback(spec.ltfb(), model, notices), model, data);
  });
  if (found && experiment.trainers == 1)
    notices.add(
        "the job has one trainer, so its tournaments have no rival; --procs_per_trainer makes "
        "more");
  return found;
}

void Tournament::hold(Run& run) const {
  TournamentRound contest(*this, run);
  if (kind == Kind::pairwise) contest.in_pairs();
  if (kind == Kind::truncation) contest.by_truncation();
  if (kind == Kind::evolution) contest.by_evolution();
}

}  // namespace tilewise
