#include "io/formats/zarr_filters.hpp"

#include <hwy/base.h>

namespace tilewise {

namespace {

std::vector<double> numbers_in(const std::string& bytes, Encoding encoding) {
  std::vector<double> numbers(bytes.size() / encoding.size);
  if (!numbers.empty())
    decode(encoding, reinterpret_cast<const std::byte*>(bytes.data()), std::span(numbers));
  return numbers;
}

/// The offset of an integer's byte `place`, where 0 is the least significant.
int byte_index(Encoding encoding, int place) {
  return encoding.is_big_endian ? encoding.size - 1 - place : place;
}

/// Uses integer arithmetic, since doubles neither wrap nor hold 64 bits.
std::string summed_integers(const std::string& bytes, Encoding stored, Encoding plain) {
  const Index count = std::ssize(bytes) / stored.size;
  std::string result(count * plain.size, '\0');
  std::uint64_t sum = 0;
  for (Index i = 0; i < count; ++i) {
    const auto byte = [&](int place) {
      return static_cast<std::uint8_t>(bytes[i * stored.size + byte_index(stored, place)]);
    };
    std::uint64_t step = stored.kind == 'i' && byte(stored.size - 1) >= 128 ? ~std::uint64_t{0} : 0;
    for (int place = stored.size - 1; place >= 0; --place) step = step << 8 | byte(place);
    sum += step;
    for (int place = 0; place < plain.size; ++place)
      result[i * plain.size + byte_index(plain, place)] = static_cast<char>(sum >> (8 * place));
  }
  return result;
}

}  // namespace

std::string unshuffled(const std::string& bytes, Index size) {
  std::string result = bytes;
  const Index count = size > 1 ? std::ssize(bytes) / size : 0;
  for (Index i = 0; i < count; ++i) {
    for (Index place = 0; place < size; ++place)
      result[i * size + place] = bytes[place * count + i];
  }
  return result;
}

std::string summed(const std::string& bytes, Encoding stored, Encoding plain) {
  if (stored.kind != 'f' && plain.kind != 'f') return summed_integers(bytes, stored, plain);
  std::vector<double> numbers = numbers_in(bytes, stored);
  const int size = std::max(stored.size, plain.size);
  double sum = 0;
  for (double& number : numbers) {
    sum += number;
    if (size == 4) sum = static_cast<float>(sum);
    if (size == 2) sum = hwy::ConvertScalarTo<double>(hwy::ConvertScalarTo<hwy::float16_t>(sum));
    number = sum;
  }
  return encode(plain, numbers);
}

std::string rescaled(const std::string& bytes, Encoding stored, Encoding plain, double scale,
                     double offset) {
  std::vector<double> numbers = numbers_in(bytes, stored);
  for (double& number : numbers) number = number / scale + offset;
  return encode(plain, numbers);
}

std::string unpacked_bits(const std::string& bytes) {
  if (bytes.empty()) return bytes;
  const Index count = 8 * (std::ssize(bytes) - 1) - static_cast<std::uint8_t>(bytes[0]);
  std::string result(std::max<Index>(count, 0), '\0');
  for (Index i = 0; i < count; ++i)
    result[i] = static_cast<char>(static_cast<std::uint8_t>(bytes[1 + i / 8]) >> (7 - i % 8) & 1);
  return result;
}

}  // namespace tilewise
