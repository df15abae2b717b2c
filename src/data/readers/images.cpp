#include <filesystem>
#include "base/open_file.hpp"
#include "base/text.hpp"
#include "data/readers/reader.hpp"
#include "io/formats/image.hpp"
#include "io/formats/raw.hpp"
#include "schema/mode.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

constexpr Index cifar_record_bytes = 1 + 3 * 32 * 32;

struct ListedImage {
  std::string path;
  Index label;
};

std::vector<ListedImage> read_list(const std::string& path, Index classes) {
  const Bytes file = map_file(path);
  std::vector<ListedImage> images;
  std::string_view rest = utf8_text(file.text(), path);
  for (Index number = 1; !rest.empty(); ++number) {
    const std::string_view line = trimmed(take_line(rest));
    if (line.empty()) continue;
    const std::size_t blank = line.find_last_of(" \t");
    const std::optional<double> label = parse_number(line.substr(blank + 1));
    if (blank == std::string_view::npos || !label)
      reject("{}:{}: \"{:.200}\" is not an image's path, a space and its label. Correct the line.",
             path, number, line);
    const std::string name(trimmed(line.substr(0, blank)));
    images.push_back({name, checked_label(*label, classes, std::ssize(images),
                                          fmt::format("'{}', on line {},", path, number))});
  }
  if (images.empty()) reject("'{}' lists no image. Write a path and a label on each line.", path);
  return images;
}

}  // namespace

Dataset readers::cifar10(const proto::Reader& reader, const ReaderContext& context) {
  const Mode role = parse_mode(reader.role());
  if (role != Mode::train && role != Mode::test)
    reject("CIFAR-10 has files for training and testing. Use validation_fraction for the rest.");
  std::vector<std::shared_ptr<const OpenFile>> files;
  std::vector<Index> firsts = {0};
  for (int batch = 1; batch <= (role == Mode::train ? 5 : 1); ++batch) {
    const fs::path path =
        fs::path(reader.data_filedir()) /
        (role == Mode::train ? fmt::format("data_batch_{}.bin", batch) : "test_batch.bin");
    const Index bytes = files.emplace_back(std::make_shared<const OpenFile>(path))->size();
    if (bytes == 0 || bytes % cifar_record_bytes != 0)
      reject("'{}' is truncated, or is not CIFAR-10's binary version. Download that again.",
             path.string());
    firsts.push_back(firsts.back() + bytes / cifar_record_bytes);
  }
  const Index classes = or_default<Index>(context.classes, 10);
  const auto open = [=](Draw draw) -> Sample {
    const Index batch = std::ranges::upper_bound(firsts, draw.sample) - firsts.begin() - 1;
    const Index record = draw.sample - firsts[batch];
    const std::string name = name_in_file("", files[batch]->path());
    const auto label =
        static_cast<unsigned char>(files[batch]->read(record * cifar_record_bytes, 1)[0]);
    return {{"samples", raw_volume(name, {3, 32, 32}, {'u', 1}, plain_bytes(files[batch]),
                                   record * cifar_record_bytes + 1)},
            {"labels", one_hot_volume(name, classes, checked_label(label, classes, record, name))}};
  };
  return {.size = firsts.back(), .open = open, .classes = classes, .pixels = Pixels::rgb};
}

Dataset readers::imagenet(const proto::Reader& reader, const ReaderContext& context) {
  const Index classes = or_default<Index>(context.classes, 1000);
  const auto images = std::make_shared<const std::vector<ListedImage>>(
      read_list(required(reader.data_filename(), "data_filename"), classes));
  const auto open = [=, folder = fs::path(reader.data_filedir())](Draw draw) -> Sample {
    const auto& [path, label] = (*images)[draw.sample];
    const Volume image =
        open_photo(folder.empty() ? fs::path(path) : folder / fs::path(path).relative_path());
    return {{"samples", flipped(image, 0)}, {"labels", one_hot_volume(image.name, classes, label)}};
  };
  return {.size = std::ssize(*images),
          .open = open,
          .classes = classes,
          .pixels = Pixels::bgr,
          .held_bytes = std::ssize(*images) * 128};
}

}  // namespace tilewise
