#include "api/arrays.hpp"
#include "data/fingerprint.hpp"

#include <ranges>

namespace tilewise {
namespace {

std::string name_of_array(const std::string& field, const std::string& role) {
  return fmt::format("the {} data's '{}'", role, field);
}

/// Row-major arrays are quick enough to be read when they are needed.
Dataset from_arrays(const Fields& arrays, const std::string& role) {
  const auto& [leader, first] = *arrays.begin();
  Dataset dataset{.size = first.shape.empty() ? 0 : first.shape[0]};
  Sample stacks;
  for (const auto& [field, view] : arrays) {
    const std::string name = name_of_array(field, role);
    if (view.shape.empty() || view.shape[0] != dataset.size)
      reject("{} has the shape {}, but '{}' has {}. Give both the same samples, along axis 0.",
             name, format_shape(view.shape), leader, format_shape(first.shape));
    stacks[field] = volume_of(view, name);
  }
  const auto is_dense = [](const ArrayView& view) {
    return !view.read_box &&
           (view.strides.empty() || view.strides == row_major_strides(view.shape));
  };
  if (!std::ranges::all_of(std::views::values(arrays), is_dense)) {
    dataset.open = [stacks](Draw draw) {
      Sample sample;
      for (const auto& [field, stack] : stacks) sample[field] = item_of(stack, draw.sample);
      return sample;
    };
    return dataset;
  }
  for (const auto& [field, view] : arrays) {
    const std::string& name = stacks[field].name;
    const Encoding encoding = parse_encoding(view.type, name);
    const std::span bytes(static_cast<const std::byte*>(view.data),
                          entries(view.shape) * encoding.size);
    dataset.fields[field] = array_field({name, {view.owner, bytes}, view.shape, encoding, false},
                                        view.shape.size() > 1 ? drop_front(view.shape) : Shape{1});
    // They are the caller's, and may be a mapped file.
    dataset.fields[field].held_bytes = 0;
  }
  return dataset;
}

Dataset from_function(const Samples& samples, const std::string& role, RandomStream stream) {
  if (samples.size < 1 || !samples.fetch)
    reject("the {} data has no samples. Give it arrays, or a size and a function.", role);
  const auto open = [=](Draw draw) {
    Sample sample;
    for (const auto& [field, view] :
         samples.fetch(draw.sample, stream.bits(draw.pass, draw.sample)))
      sample[field] = volume_of(view, name_of_array(field, role));
    return sample;
  };
  return {.size = samples.size, .open = open, .is_stable = false};
}

Volume stored_volume(const ArrayView& view, const std::string& name) {
  return {name, view.shape,
          [name, read_box = view.read_box](const Box& box, const Landing& landing) {
            Shape end;
            for (const Interval side : box) end.push_back(side.end);
            const Volume part = volume_of(read_box(corner_of(box), end), name);
            if (part.shape != shape_of(box))
              reject("{} gave the shape {} for a box of {}.", name, format_shape(part.shape),
                     format_shape(shape_of(box)));
            part.read(whole_box(part.shape), landing);
          }};
}

/// Hashes all entries up to 2^26, and else the middle of each sample. For an array in storage, it
/// hashes just part of the first and last samples.
std::size_t hash_of(const ArrayView& view, const std::string& name) {
  const Volume array = volume_of(view, name);
  const Index samples = array.shape[0];
  const Index limit = view.read_box ? 64 : (Index{1} << 26) / samples;
  Box box = joined({Interval{0, samples}}, central_box(drop_front(array.shape), limit));
  std::size_t hash = 0;
  const auto add = [&](const Box& slab) {
    const std::vector<float> values = array.values<float>(slab);
    hash = hash * 31 + std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()),
                                                      values.size() * sizeof(float)});
  };
  if (!view.read_box) {
    for_each_slab(box, array.order, Index{1} << 18, add);
    return hash;
  }
  for (const Index sample : {Index{0}, samples - 1}) {
    box[0] = {sample, sample + 1};
    add(box);
  }
  return hash;
}

}  // namespace

Volume volume_of(const ArrayView& view, const std::string& name) {
  const Shape shape = view.shape.empty() ? Shape{1} : view.shape;
  require_sane_shape(shape, name);
  if (view.read_box) return stored_volume(view, name);
  const Strides strides = view.strides.empty() ? row_major_strides(shape) : view.strides;
  if (view.data == nullptr || strides.size() != shape.size())
    reject("{} has no data, or not one stride for each axis.", name);
  const Encoding encoding = parse_encoding(view.type, name);
  return {name, shape, [=](const Box& box, const Landing& landing) {
            const auto* first = static_cast<const std::byte*>(view.data);
            decode(encoding, first + dot(corner_of(box), strides) * encoding.size, strides,
                   shape_of(box), landing);
          }};
}

GivenByRole given_data(const std::map<std::string, Samples>& data) {
  GivenByRole given;
  for (const auto& entry : data) {
    given[parse_mode(entry.first)] = [&entry](RandomStream stream) {
      const auto& [role, samples] = entry;
      Dataset dataset = samples.arrays.empty() ? from_function(samples, role, stream)
                                               : from_arrays(samples.arrays, role);
      dataset.identity = samples.identity;
      return dataset;
    };
  }
  return given;
}

std::string digest_of(const std::map<std::string, Samples>& data) {
  std::string text;
  for (const auto& [role, samples] : data) {
    text += fmt::format("{} {}", role, samples.size);
    for (const auto& [field, view] : samples.arrays)
      text +=
          fmt::format(" {} {} {}", field, view.shape, hash_of(view, name_of_array(field, role)));
  }
  return text;
}

TensorAssembler::TensorAssembler(DType dtype, const Shape& shape)
    : whole_{dtype, shape, std::vector<std::byte>(entries(shape) * size_of(dtype))} {
  // Adding a negative zero changes no number, not even a zero's sign.
  with_type(dtype, [&]<class T>() {
    std::fill_n(reinterpret_cast<T*>(whole_.bytes.data()), entries(shape), -T{0});
  });
}

void TensorAssembler::put(const Volume& tile, const Box& box) {
  const Shape shape = box.empty() ? Shape{1} : whole_.shape;
  with_type(whole_.dtype, [&]<class T>() {
    const Landing all{reinterpret_cast<T*>(whole_.bytes.data()), row_major_strides(shape)};
    tile.read(whole_box(tile.shape), box.empty() ? all : all.of(box, whole_box(shape)));
  });
}

Tensor TensorAssembler::finish(Communicator& ranks) && {
  if (ranks.size() > 1) {
    const auto sum =
        ranks.all_reduce(axis_range(0, ranks.size()), whole_.bytes, whole_.dtype, Reduction::sum);
    sum->start();
    sum->wait();
  }
  return std::move(whole_);
}

}  // namespace tilewise
