#include "io/libraries/dicom_file.hpp"

#include <gdcmImageReader.h>
#include <gdcmSequenceOfItems.h>
#include <gdcmTrace.h>

#include <filesystem>
#include <mutex>

#include "base/context.hpp"
#include "base/text.hpp"

namespace tilewise::libraries {
namespace {

using gdcm::DataSet;
using gdcm::Tag;

[[noreturn]] void reject_damaged(const std::string& path) {
  reject("'{}' is truncated or damaged, or is not DICOM. Copy or export it again.", path);
}

/// Runs calls of the library, which has global state, prints warnings and throws many types.
template <class Body> auto call_gdcm(const std::string& path, const Body& body) {
  static std::mutex guard;
  const std::scoped_lock lock(guard);
  gdcm::Trace::WarningOff();
  gdcm::Trace::ErrorOff();
  try {
    return body();
  } catch (const InputError&) {
    throw;
  } catch (...) {
    reject_damaged(path);
  }
}

std::string_view raw_value(const DataSet& data, const Tag& tag) {
  const gdcm::ByteValue* bytes =
      data.FindDataElement(tag) ? data.GetDataElement(tag).GetByteValue() : nullptr;
  return bytes == nullptr ? "" : std::string_view(bytes->GetPointer(), bytes->GetLength());
}

/// In ASCII, since it may be in any of DICOM's character sets.
std::string text_value(const DataSet& data, const Tag& tag) {
  const std::string_view raw = raw_value(data, tag);
  std::string text(trimmed(raw.substr(0, raw.find('\0'))));
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

Index short_value(const DataSet& data, const Tag& tag) {
  const std::string_view raw = raw_value(data, tag);
  return raw.size() == 2 ? load_number<std::uint16_t>(raw.data(), false) : 0;
}

/// None, or exactly `count` decimal strings.
std::vector<double> number_values(const DataSet& data, const Tag& tag, int count,
                                  const std::string& path) {
  std::string text = text_value(data, tag);
  std::ranges::replace(text, '\\', ' ');
  std::vector<double> numbers;
  for (const std::string& word : words(text))
    numbers.push_back(parse_number(word.substr(word[0] == '+' ? 1 : 0)).value_or(NAN));
  if (!numbers.empty() &&
      (count_of(numbers) != count ||
       !std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); })))
    reject(
        "'{}' has \"{:.80}\" in its element ({:04X},{:04X}), which needs {} number(s). Export it "
        "again.",
        path, text, tag.GetGroup(), tag.GetElement(), count);
  return numbers;
}

std::vector<DataSet> items_of(const DataSet& data, const Tag& tag) {
  std::vector<DataSet> items;
  if (!data.FindDataElement(tag)) return items;
  const gdcm::SmartPointer<gdcm::SequenceOfItems> sequence =
      data.GetDataElement(tag).GetValueAsSQ();
  for (std::size_t i = 1; sequence != nullptr && i <= sequence->GetNumberOfItems(); ++i)
    items.push_back(sequence->GetItem(i).GetNestedDataSet());
  return items;
}

/// `groups` are the functional groups of an enhanced file that apply, the frame's own first.
DicomSlice slice_of(const DataSet& data, const std::vector<const DataSet*>& groups,
                    const std::string& path) {
  const auto find = [&](const Tag& macro, const Tag& tag, int count) {
    for (const DataSet* group : groups) {
      for (const DataSet& item : items_of(*group, macro)) {
        if (item.FindDataElement(tag)) return number_values(item, tag, count, path);
      }
    }
    return number_values(data, tag, count, path);
  };
  const auto one = [&](const Tag& macro, const Tag& tag, double unset) {
    return joined(find(macro, tag, 1), {unset})[0];
  };
  const Tag measures(0x0028, 0x9110);
  const Tag rescaling(0x0028, 0x9145);
  return {.path = path,
          .position = find({0x0020, 0x9113}, {0x0020, 0x0032}, 3),
          .orientation = find({0x0020, 0x9116}, {0x0020, 0x0037}, 6),
          .pixel_spacing = find(measures, {0x0028, 0x0030}, 2),
          .thickness = one(measures, {0x0018, 0x0088}, one(measures, {0x0018, 0x0050}, 0)),
          .instance = one(measures, {0x0020, 0x0013}, 0),
          .slope = one(rescaling, {0x0028, 0x1053}, 1),
          .intercept = one(rescaling, {0x0028, 0x1052}, 0)};
}

DicomHeader header_of(const std::string& path) {
  gdcm::Reader reader;
  reader.SetFileName(path.c_str());
  const Tag pixel_data(0x7fe0, 0x0010);
  if (!reader.ReadUpToTag(pixel_data, {pixel_data})) reject_damaged(path);
  const DataSet& data = reader.GetFile().GetDataSet();
  DicomHeader header{text_value(data, {0x0020, 0x000e}),
                     text_value(data, {0x0020, 0x0011}),
                     text_value(data, {0x0008, 0x103e}),
                     {short_value(data, {0x0028, 0x0010}), short_value(data, {0x0028, 0x0011}),
                      short_value(data, {0x0028, 0x0002})}};
  gdcm::MediaStorage storage;
  storage.SetFromHeader(reader.GetFile().GetHeader());
  if (entries(header.shape) == 0) {
    if (gdcm::MediaStorage::IsImage(storage) && storage != gdcm::MediaStorage::MS_END)
      reject_damaged(path);
    return header;
  }
  const double frames = joined(number_values(data, {0x0028, 0x0008}, 1, path), {1})[0];
  const auto size = static_cast<double>(std::filesystem::file_size(path));
  if (frames < 1 || frames > size) reject_damaged(path);
  // The library fills pixels that a file lacks with zeros.
  const gdcm::TransferSyntax& syntax = reader.GetFile().GetHeader().GetDataSetTransferSyntax();
  const auto bits =
      static_cast<double>(entries(header.shape) * short_value(data, {0x0028, 0x0100}));
  if (!syntax.IsEncapsulated() && !syntax.IsEncoded() &&
      static_cast<double>(reader.GetStreamCurrentPosition()) + frames * bits / 8 > size &&
      text_value(data, {0x0028, 0x0004}) != "YBR_FULL_422")
    reject_damaged(path);

  const std::vector<DataSet> shared = items_of(data, {0x5200, 0x9229});
  const std::vector<DataSet> own = items_of(data, {0x5200, 0x9230});
  for (Index frame = 0; frame < static_cast<Index>(frames); ++frame) {
    std::vector<const DataSet*> groups;
    if (frame < std::ssize(own)) groups.push_back(&own[frame]);
    if (!shared.empty()) groups.push_back(shared.data());
    DicomSlice& slice = header.slices.emplace_back(slice_of(data, groups, path));
    slice.frame = frame;
    // Such a file gives only its first frame's.
    if (frames > 1 && own.empty()) slice.position.clear();
  }
  return header;
}

Volume pixels_of(const std::string& path) {
  gdcm::ImageReader reader;
  reader.SetFileName(path.c_str());
  if (!reader.Read()) reject_damaged(path);
  const gdcm::Image& image = reader.GetImage();
  const gdcm::PixelFormat& format = image.GetPixelFormat();
  const Index samples = format.GetSamplesPerPixel();
  const std::string name = name_in_file("", path);
  using Colours = gdcm::PhotometricInterpretation;
  const Colours colours = image.GetPhotometricInterpretation();
  if (samples > 1 && colours != Colours::RGB && colours != Colours::YBR_RCT &&
      colours != Colours::YBR_ICT)
    reject("{} has its colours as {}. Convert it to RGB.", name, trimmed(colours.GetString()));
  if (format.GetBitsAllocated() % 8 != 0)
    reject("{} has {} bits for each pixel. Export it with 8, 16 or 32.", name,
           format.GetBitsAllocated());
  const Encoding encoding =
      parse_encoding(fmt::format("{}{}", format.GetPixelRepresentation() == 1 ? 'i' : 'u',
                                 format.GetBitsAllocated() / 8),
                     name);
  const Index frames = image.GetNumberOfDimensions() > 2 ? image.GetDimension(2) : 1;
  const bool is_planar = image.GetPlanarConfiguration() == 1;
  const Axes order = is_planar ? Axes{0, 3, 1, 2} : Axes{0, 1, 2, 3};
  const Shape stored = select(Shape{frames, image.GetRows(), image.GetColumns(), samples}, order);
  const auto bytes = std::make_shared<std::string>(image.GetBufferLength(), '\0');
  if (std::ssize(*bytes) < entries(stored) * encoding.size || !image.GetBuffer(bytes->data()))
    reject("cannot decode the pixels of {}, which are stored as {}. Export it again, uncompressed.",
           name, image.GetTransferSyntax().GetString());
  return rearranged(
      volume_in_memory(name, stored, encoding, {bytes, std::as_bytes(std::span(*bytes))}),
      inverse(order));
}

}  // namespace

DicomHeader read_dicom_header(const std::string& path) {
  return call_gdcm(path, [&] { return header_of(path); });
}

Volume read_dicom_pixels(const std::string& path) {
  return call_gdcm(path, [&] { return pixels_of(path); });
}

}  // namespace tilewise::libraries
