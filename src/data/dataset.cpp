#include "data/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace tilewise {
namespace {

[[noreturn]] void reject_nan(Index sample, const std::string& name) {
  reject("sample {} of {} has a NaN. Mend it, or pass --replace-nan=0, which sets replace_nan.",
         sample, name);
}

Volume volume_of_field(const Field& field, Draw draw) {
  return {field.name, field.shape, [&field, draw](const Box& box, const Landing& landing) {
            std::visit(
                [&]<class T>(T*) {
                  std::vector<T> values(volume(box));
                  T* next = values.data();
                  for_each_run(field.shape, box, [&](Interval run) {
                    field.read(draw, run.begin,
                               std::span(std::exchange(next, next + run.size()), run.size()));
                  });
                  decode({'f', sizeof(T)}, reinterpret_cast<const std::byte*>(values.data()),
                         row_major_strides(shape_of(box)), shape_of(box), landing);
                },
                landing.corner);
          }};
}

void guard_field(Field& field, std::optional<double> replacement) {
  field.read = [replacement, name = field.name, read = std::move(field.read)](
                   Draw draw, Index first, Entries target) {
    read(draw, first, target);
    std::visit(
        [&]<class T>(std::span<T> span) {
          int found = 0;
          for (const T entry : span) found |= static_cast<int>(std::isnan(entry));
          if (found == 0) return;
          if (!replacement) reject_nan(draw.sample, name);
          std::ranges::replace_if(
              span, [](T entry) { return std::isnan(entry); }, static_cast<T>(*replacement));
        },
        target);
  };
}

}  // namespace

void make_openable(Dataset& dataset) {
  if (dataset.open) return;
  dataset.open = [fields = dataset.fields](Draw draw) {
    Sample sample;
    for (const auto& [name, field] : fields) sample[name] = volume_of_field(field, draw);
    return sample;
  };
  for (auto& [name, field] : dataset.fields) field.read = nullptr;
}

Sample open_sample(const Dataset& dataset, Draw draw) {
  Sample sample = dataset.open(draw);
  // Reverse order checks "samples" before "labels".
  for (const auto& [name, field] : std::views::reverse(dataset.fields)) {
    if (const Volume& found = sample.at(name); found.shape != field.shape) {
      reject(
          "sample {} of {} has the shape {}, but the first, of {}, has {}. Make them equal, for "
          "example with {} transform.",
          draw.sample, found.name, format_shape(found.shape), field.name, format_shape(field.shape),
          dataset.pixels == Pixels::none ? "a crop_or_pad" : "a resize");
    }
  }
  return sample;
}

void guard_against_nan(Dataset& dataset, std::optional<double> replacement) {
  if (!dataset.open) {
    for (auto& [name, field] : dataset.fields) {
      if (!field.name.empty()) guard_field(field, replacement);
    }
    return;
  }
  dataset.open = [replacement, open = std::move(dataset.open)](Draw draw) {
    Sample sample = open(draw);
    for (auto& [field, part] : sample) {
      part = changed(part, [=, name = part.name](double x) {
        if (!std::isnan(x)) return x;
        if (!replacement) reject_nan(draw.sample, name);
        return *replacement;
      });
    }
    return sample;
  };
}

Field array_field(StoredArray array, Shape shape, Index skip) {
  const Index row = entries(drop_front(array.shape()));
  const Index bytes = array.held_bytes();
  const std::string name = array.name();
  const auto read = [=, array = std::move(array)](Draw draw, Index first, Entries target) {
    array.read(draw.sample * row + skip + first, target);
  };
  return {std::move(shape), read, bytes, name};
}

Field one_hot_field(Index classes, std::function<Index(Draw)> label) {
  return {{classes}, [label = std::move(label)](Draw draw, Index first, Entries target) {
            const Index hot = label(draw) - first;
            std::visit(
                [&](auto span) {
                  std::ranges::fill(span, 0);
                  if (0 <= hot && hot < std::ssize(span)) span[hot] = 1;
                },
                target);
          }};
}

Volume one_hot_volume(std::string name, Index classes, Index label) {
  return framed(volume_of(std::move(name), {1}, {1}), {{-label, classes - label}}, 0);
}

Index checked_label(double label, Index classes, Index sample, const std::string& name) {
  const auto limit = static_cast<double>(classes > 0 ? classes : max_entries);
  if (!(0 <= label && label < limit && label == std::floor(label))) {
    reject("sample {} of {} has the label {}. Use whole numbers from 0{}.", sample, name, label,
           classes > 0 ? fmt::format(" to {}, or raise num_labels", classes - 1) : "");
  }
  return static_cast<Index>(label);
}

Field label_field(const std::vector<double>& labels, Index classes, const std::string& name) {
  std::vector<Index> numbers;
  numbers.reserve(labels.size());
  for (const double label : labels)
    numbers.push_back(checked_label(label, classes, std::ssize(numbers), name));
  if (classes == 0) {
    for (const Index label : std::set(numbers.begin(), numbers.end())) {
      if (label != classes++) {
        reject(
            "no sample of {} has the label {}, though some have {}. Number the classes from 0 "
            "without gaps, or set num_labels.",
            name, classes - 1, label);
      }
    }
  }
  return one_hot_field(classes,
                       [numbers = std::move(numbers)](Draw draw) { return numbers[draw.sample]; });
}

Field scaled(Field field, double factor) {
  return {field.shape,
          [factor, read = std::move(field.read)](Draw draw, Index first, Entries target) {
            read(draw, first, target);
            std::visit(
                [&]<class T>(std::span<T> span) {
                  for (T& entry : span) entry *= static_cast<T>(factor);
                },
                target);
          },
          field.held_bytes, field.name};
}

}  // namespace tilewise
