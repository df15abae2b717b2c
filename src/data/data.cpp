#include "data/data.hpp"

#include <cmath>
#include <numeric>
#include <ranges>

#include "data/readers/reader.hpp"

namespace tilewise {
namespace {

/// Bounds the list of sample indices that every rank holds.
constexpr Index max_samples = Index{1} << 31;

/// floor(fraction * total), where 0.29 of 100 is 29 although the nearest double is a little less.
Index share_of(double fraction, Index total) {
  return static_cast<Index>(std::floor(fraction * static_cast<double>(total) * (1 + 1e-14)));
}

Index selected_count(const proto::Reader& reader, Index available) {
  const double fraction = reader.fraction_of_data_to_use();
  const Index count = reader.absolute_sample_count();
  if ((fraction == 0) == (count == 0)) {
    reject(
        "set exactly one of fraction_of_data_to_use and absolute_sample_count. For all the data, "
        "write fraction_of_data_to_use: 1.0.");
  }
  if (count < 0 || count > available) {
    reject("absolute_sample_count is {}. Use 1 to {}, the number of samples.", count, available);
  }
  if (count > 0) return count;
  if (!(0 < fraction && fraction <= 1) || share_of(fraction, available) == 0) {
    reject("fraction_of_data_to_use is {} of {} samples. Use a fraction up to 1 that leaves some.",
           fraction, available);
  }
  return share_of(fraction, available);
}

std::vector<Index> select_samples(const proto::Reader& reader, Index available,
                                  RandomStream shuffler) {
  if (reader.first_n() < 0 || reader.first_n() > available) {
    reject("first_n is {}. Use 1 to {}, the number of samples.", reader.first_n(), available);
  }
  const Index loaded = or_default<Index>(reader.first_n(), available);
  if (loaded > max_samples) reject("it has {} samples, past the limit of 2^31. Use fewer.", loaded);
  const Index kept = reader.first_n() > 0 ? loaded : selected_count(reader, available);
  std::vector<Index> samples(loaded);
  std::iota(samples.begin(), samples.end(), 0);
  if (reader.shuffle()) shuffle(samples, shuffler, 0);
  samples.resize(kept);
  return samples;
}

/// Splits the validation and tournament samples off the training samples.
std::map<Mode, std::vector<Index>> hold_out(const proto::Reader& reader,
                                            std::vector<Index> samples) {
  const std::array<std::pair<Mode, double>, 2> fractions = {
      {{Mode::validation, reader.validation_fraction()},
       {Mode::tournament, reader.tournament_fraction()}}};
  const double held = fractions[0].second + fractions[1].second;
  const Index total = std::ssize(samples);
  for (const auto& [mode, fraction] : fractions) {
    if (fraction != 0 && !(fraction > 0 && 0 < held && held < 1 && share_of(fraction, total) > 0)) {
      reject("{}_fraction is {} of {} samples. Use a fraction that takes some and leaves some.",
             name_of(mode), fraction, total);
    }
  }
  std::map<Mode, std::vector<Index>> parts;
  const Index training = total - share_of(held, total);
  auto next = samples.begin() + training;
  for (const auto& [mode, fraction] : fractions) {
    if (fraction == 0) continue;
    parts[mode].assign(next, next + share_of(fraction, total));
    next += share_of(fraction, total);
  }
  samples.resize(training);
  parts[Mode::train] = std::move(samples);
  return parts;
}

/// Removes the fields that `dataset` lacks. Throws if a common field differs in shape.
void narrow_fields(std::map<std::string, Shape>& fields, const Dataset& dataset) {
  std::erase_if(fields, [&](const auto& field) { return !dataset.fields.contains(field.first); });
  for (const auto& [name, shape] : fields) {
    if (const Shape& own = dataset.fields.at(name).shape; own != shape) {
      reject(
          "its {} have the shape {}, but those of the reader before it have {}. Make them equal.",
          name, format_shape(own), format_shape(shape));
    }
  }
}

/// Columns are matched by position, so two tables must have them in the same order.
void require_same_order(const Names& before, const Names& own) {
  if (before.size() != own.size()) return;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (before[i] != own[i] && std::ranges::count(before, own[i]) > 0)
      reject(
          "it has the column \"{}\" where the reader before it has \"{}\". Put their columns in "
          "the same order.",
          own[i], before[i]);
  }
}

void add_reader(const proto::Reader& reader, Mode role, RandomStream stream, Data& data,
                Notices& notices, const DataSettings& settings) {
  const GivenByRole& given = settings.given;
  const auto dataset = std::make_shared<const Dataset>(open_dataset(
      reader, {stream.named("reader"), data.classes, notices, data.cache.get(),
               given.contains(role) ? &given.at(role) : nullptr, settings.loads_on_all_ranks,
               or_default(data.orientation, settings.orientation)}));
  if (data.orientation.empty()) {
    data.orientation = dataset->orientation;
    data.has_default_orientation = reader.volumes().orientation().empty();
  }
  data.classes = or_default(dataset->classes, data.classes);
  if (data.samplers.empty()) {
    for (const auto& [name, field] : dataset->fields) data.fields[name] = field.shape;
  }
  narrow_fields(data.fields, *dataset);
  for (const auto& [mode, sampler] : data.samplers)
    require_same_order(sampler.dataset()->column_names, dataset->column_names);
  for (const auto& [name, field] : dataset->fields) data.held_bytes += field.held_bytes;
  // The sample indices, their order in two passes, and the labels.
  data.held_bytes += dataset->held_bytes + 4 * dataset->size * Index{sizeof(Index)};

  const RandomStream shuffler = stream.named("shuffle");
  std::map<Mode, std::vector<Index>> parts = {
      {role, select_samples(reader, dataset->size, shuffler)}};
  if (role == Mode::train) {
    parts = hold_out(reader, std::move(parts[role]));
  } else {
    note_idle_fields(reader, {"validation_fraction", "tournament_fraction"}, notices);
  }
  for (auto& [mode, samples] : parts) {
    data.samplers.insert_or_assign(
        mode,
        Sampler(dataset, std::move(samples),
                reader.shuffle() ? std::optional(shuffler) : std::nullopt, mode != Mode::train));
  }
}

}  // namespace

MiniBatch Data::batch(Mode mode, Index pass, Index index) const {
  return batch_from(mode, pass, index * batch_size_of(mode));
}

MiniBatch Data::batch_from(Mode mode, Index pass, Index place) const {
  return {
      mode, pass, {place, place + std::min(batch_size_of(mode), samplers.at(mode).size() - place)}};
}

Index Data::batches(Mode mode) const {
  return samplers.contains(mode) ? 1 + (samplers.at(mode).size() - 1) / batch_size_of(mode) : 0;
}

std::set<std::string> Data::slow_fields() const {
  const auto is_slow = [](const Sampler& sampler) { return sampler.dataset()->open != nullptr; };
  if (std::ranges::none_of(std::views::values(samplers), is_slow)) return {};
  const auto names = std::views::keys(fields);
  return {names.begin(), names.end()};
}

bool Data::is_scattered() const {
  return std::ranges::any_of(std::views::values(samplers), [](const Sampler& sampler) {
    return sampler.dataset()->is_scattered;
  });
}

void Data::check_samples(int rank, int ranks) const {
  for (const auto& [mode, sampler] : samplers) {
    if (!sampler.dataset()->opens_quickly) continue;
    for (const Draw draw : sampler.draws(0, even_piece(sampler.size(), ranks, rank)))
      open_sample(*sampler.dataset(), draw);
  }
}

Data load_data(const Experiment& experiment, RandomStream stream, const DataSettings& settings,
               Notices& notices) {
  const proto::DataReader& spec = experiment.root.data_reader();
  note_idle_fields(spec, {"max_par_io_size", "requires_data_set_metadata"}, notices);
  if (spec.reader().empty()) {
    reject("{}: there is no reader. Add one in 'data_reader', or pass it with --reader.",
           experiment.where(spec));
  }
  const auto place_of = [&](const proto::Reader& reader) {
    return fmt::format("{}: {} reader for '{}'", experiment.where(reader), reader.name(),
                       reader.role());
  };
  std::map<Mode, const proto::Reader*> readers;
  for (const proto::Reader& reader : spec.reader()) {
    in_context(place_of(reader), [&] {
      if (!readers.emplace(parse_mode(reader.role()), &reader).second) {
        reject("another reader has the same role. Remove one.");
      }
    });
  }
  for (const auto& [role, samples] : settings.given) {
    if (!readers.contains(role))
      reject("there are samples for '{}', but no reader has that role. Add one named \"memory\".",
             name_of(role));
  }
  const Index cache_bytes = settings.cache_bytes;
  Data data{.held_bytes = cache_bytes, .batch_size = experiment.root.trainer().mini_batch_size()};
  if (cache_bytes > 0) data.cache = std::make_unique<SampleCache>(cache_bytes);
  for (const auto& [role, reader] : readers) {
    in_context(place_of(*reader), [&] {
      add_reader(*reader, role, stream.named(name_of(role)), data, notices, settings);
    });
  }
  return data;
}

}  // namespace tilewise
