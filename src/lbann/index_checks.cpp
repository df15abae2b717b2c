#include "lbann/index_checks.hpp"

#include <cmath>

#include "base/labels.hpp"

namespace tilewise {
namespace {

[[noreturn]] void reject_index(const IndexUse& use, double value, Index sample,
                               const std::string& file) {
  const std::string place =
      fmt::format("sample {} of {}", sample, or_default(file, fmt::format("'{}'", use.field)));
  if (!use.is_label) {
    reject("{} has the token {}, but layer '{}' has {} vectors. Use whole numbers from 0 to {}.",
           place, value, use.layer, use.limit, use.limit - 1);
  }
  if (value == ignored_label) {
    reject(
        "{} has the label {}, but this loss or metric cannot ignore any, or not under a memory "
        "limit.",
        place, value);
  }
  reject(
      "{} has the label {}, but layer '{}' gets {} channel(s), one for each class. Use whole "
      "numbers from 0 to {}, and {} for a position to ignore, or predict more classes.",
      place, value, use.layer, use.limit, use.limit - 1, ignored_label);
}

/// Of `count` numbers that are `step` apart in memory, and are the entries `first`, `first +
/// stride` and so on of their sample.
template <class T>
void check_line(const IndexUse& use, const T* line, Index count, Index step, Index first,
                Index stride, Index sample, const std::string& file) {
  const auto limit = static_cast<double>(use.limit);
  auto range = std::ranges::upper_bound(use.entries, first, {}, &Interval::end);
  for (; range != use.entries.end() && range->begin < first + count * stride; ++range) {
    const Index end = std::min(count, ceil_div(range->end - first, stride));
    for (Index i = ceil_div(std::max<Index>(range->begin - first, 0), stride); i < end; ++i) {
      const double value = line[i * step];
      if (0 <= value && value < limit && value == static_cast<double>(static_cast<Index>(value)))
        continue;
      if (!use.is_label || !use.may_be_ignored || value != ignored_label)
        reject_index(use, value, sample, file);
    }
  }
}

Volume checked(Volume source, const IndexUse& use, Index sample) {
  source.read = [use, sample, name = source.name, strides = row_major_strides(source.shape),
                 read = std::move(source.read)](const Box& box, const Landing& landing) {
    read(box, landing);
    const Shape shape = shape_of(box);
    const int axis = landing.inner_axis(shape);
    const Index corner = dot(corner_of(box), strides);
    landing.for_each_line(shape, axis, [&](const Position& at, const auto* line) {
      check_line(use, line, shape[axis], landing.strides[axis], corner + dot(at, strides),
                 strides[axis], sample, name);
    });
  };
  return source;
}

void add_check(Dataset& dataset, const IndexUse& use) {
  if (dataset.open) {
    dataset.open = [use, open = std::move(dataset.open)](Draw draw) {
      Sample sample = open(draw);
      Volume& part = sample.at(use.field);
      part = checked(std::move(part), use, draw.sample);
      return sample;
    };
    return;
  }
  Field& field = dataset.fields.at(use.field);
  field.read = [use, name = field.name, read = std::move(field.read)](Draw draw, Index first,
                                                                      Entries target) {
    read(draw, first, target);
    std::visit(
        [&](auto span) {
          check_line(use, span.data(), std::ssize(span), 1, first, 1, draw.sample, name);
        },
        target);
  };
}

}  // namespace

void check_indices_when_read(Data& data, const std::vector<IndexUse>& uses) {
  if (uses.empty()) return;
  for (auto& [mode, sampler] : data.samplers) {
    const auto dataset = std::make_shared<Dataset>(*sampler.dataset());
    for (auto use = uses.begin(); use != uses.end(); ++use) {
      // A loss and its metrics read the same labels.
      const auto is_same = [&](const IndexUse& other) {
        return std::tie(other.field, other.entries, other.limit, other.is_label) ==
               std::tie(use->field, use->entries, use->limit, use->is_label);
      };
      if (std::none_of(uses.begin(), use, is_same)) add_check(*dataset, *use);
    }
    sampler.replace_dataset(dataset);
  }
}

}  // namespace tilewise
