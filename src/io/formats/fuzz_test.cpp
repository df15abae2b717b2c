#include <doctest/doctest.h>
#include <unistd.h>
#include <filesystem>
#include <random>
#include "base/draft.hpp"
#include "data/readers/reader.hpp"
#include "io/dumps.hpp"
#include "io/formats/compression.hpp"
#include "io/formats/csv.hpp"
#include "io/formats/idx.hpp"
#include "io/formats/nifti.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/ome_zarr.hpp"
#include "io/formats/text_headers.hpp"
#include "io/formats/volume_file.hpp"
#include "io/formats/zarr.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

/// Repeatedly corrupts one file of a folder. Each read must succeed or throw `InputError`.
class Fuzzer {
 public:
  Fuzzer() { fs::create_directories(folder); }
  Fuzzer(const Fuzzer&) = delete;
  Fuzzer& operator=(const Fuzzer&) = delete;
  ~Fuzzer() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  void run(const std::string& name, const std::string& sound,
           const std::function<void(const std::string&)>& read) {
    CAPTURE(name);
    const std::string path = folder / name;
    std::mt19937 random(sound.size());
    int rejected = 0;
    for (int round = 0; round < 1000; ++round) {
      write_file(path, damaged(sound, random));
      try {
        read(path);
      } catch (const InputError&) {
        ++rejected;
      }
    }
    CHECK(rejected > 0);
    write_file(path, sound);
    CHECK_NOTHROW(read(path));
  }

  const fs::path folder = fs::temp_directory_path() / fmt::format("tilewise-fuzz-{}", getpid());

 private:
  static std::string damaged(std::string bytes, std::mt19937& random) {
    static const Names pieces = {
        "0",  "-1", "9999999999", "99999999999999999999", "1e300", "[", "]", "{}", "\"", ",", ";",
        "\n", "\r", "null",       "\xff\xff\xff\x7f"};
    for (auto changes = 1 + random() % 3; changes > 0 && !bytes.empty(); --changes) {
      const std::size_t at = random() % bytes.size();
      const std::string& piece = pieces[random() % pieces.size()];
      switch (random() % 6) {
        case 0: bytes.resize(at); break;
        case 1: bytes.erase(at, random() % 4); break;
        case 2: bytes.replace(at, piece.size(), piece); break;
        case 3:
          bytes.replace(std::min(bytes.find_first_of("0123456789", at), bytes.size()), 1, piece);
          break;
        default: bytes[at] = static_cast<char>(random());
      }
    }
    return bytes;
  }
};

void read_corners(const Volume& source) {
  Box first;
  Box last;
  for (const Index extent : source.shape) {
    first.push_back({0, std::min<Index>(extent, 4)});
    last.push_back({extent - 1, extent});
  }
  for (const Box& box : {first, last}) source.values<float>(box);
}

TEST_CASE("damaged arrays are read or rejected") {
  Fuzzer fuzzer;
  Encoding encoding;
  const std::string data(96, '\1');
  fuzzer.run("a.nii", nifti_header({2, 3, 4}, encoding, "") + data,
             [](const std::string& path) { read_corners(open_nifti(path)); });
  gzip_file(fuzzer.folder / "a.nii", fuzzer.folder / "b.gz");
  fuzzer.run("a.nii.gz", std::string(map_file(fuzzer.folder / "b.gz").text()),
             [](const std::string& path) { read_corners(open_nifti(path)); });
  fuzzer.run("a.npy", npy_header({2, 3, 4}, encoding) + data, [](const std::string& path) {
    read_corners(open_npy_volume(path));
    read_corners(open_npy(path).as_volume());
  });
  fuzzer.run("a.idx", std::string("\0\0\x08\x01\0\0\0\x04wxyz", 12),
             [](const std::string& path) { read_corners(load_idx(path, 1).as_volume()); });
  fuzzer.run("a.bin", encode({'i', 8}, std::vector{4.0, 6.0}) + data,
             [](const std::string& path) { read_corners(open_matrix(path)); });
}

TEST_CASE("damaged Zarr metadata, chunks and shards are read or rejected") {
  Fuzzer fuzzer;
  const auto read = [&](const std::string&) {
    read_corners(open_zarr(fuzzer.folder, "", "").volume);
  };
  write_zarr(fuzzer.folder, volume_of("", {2, 3}, {1, 2, 3, 4, 5, 6}), {}, 0, 1);
  for (const char* name : {".zarray", "0.0"})
    fuzzer.run(name, std::string(map_file(fuzzer.folder / name).text()), read);

  const std::string shard = "abcdefgh" + encode({'i', 8, false}, std::vector{0.0, 4.0, 4.0, 4.0});
  write_file(fuzzer.folder / "c.0.0", shard);
  fuzzer.run("zarr.json", R"({"node_type":"array","shape":[3,4],"data_type":"uint8","fill_value":0,
"chunk_grid":{"name":"regular","configuration":{"chunk_shape":[2,4]}},
"chunk_key_encoding":{"name":"default","configuration":{"separator":"."}},
"codecs":[{"name":"sharding_indexed","configuration":{"chunk_shape":[2,2],"index_codecs":["bytes"],
"codecs":[{"name":"transpose","configuration":{"order":[1,0]}},{"name":"bytes"}]}}]})",
             read);
  fuzzer.run("c.0.0", shard, read);
}

/// A TIFF file of one page of 2x3 bytes, with enough data behind it for several.
std::string tiff_with(const std::string& description) {
  const auto size = static_cast<double>(description.size() + 1);
  std::string bytes("II*\0\x08\0\0\0\x07\0", 10);
  for (const std::vector<double>& field : std::vector<std::vector<double>>{{256, 4, 1, 3},
                                                                           {257, 4, 1, 2},
                                                                           {258, 3, 1, 8},
                                                                           {262, 3, 1, 1},
                                                                           {270, 2, size, 146},
                                                                           {273, 4, 1, 98},
                                                                           {279, 4, 1, 6}}) {
    bytes +=
        encode({'u', 2}, std::span(field).first(2)) + encode({'u', 4}, std::span(field).last(2));
  }
  return bytes + std::string(4, '\0') + std::string(48, '\1') + description + '\0';
}

TEST_CASE("damaged scans are read or rejected") {
  Fuzzer fuzzer;
  const auto read = [](const std::string& path) {
    read_corners(open_scan(path, "", "").with_channels_last().volume);
  };
  for (const char* description :
       {"ImageJ=1.11a\nimages=4\nchannels=2\nslices=2\nspacing=2.5\nunit=um\n",
        R"({"shape": [4, 1, 2, 3], "axes": "ZCYX"})",
        R"(<OME><Image Name="a"><Pixels DimensionOrder="XYCZT" SizeX="3" SizeY="2" SizeZ="1"
SizeC="1" SizeT="1" PhysicalSizeX="0.5"><Channel SamplesPerPixel="1"/>
<TiffData IFD="0" FirstZ="0" PlaneCount="1"/></Pixels></Image></OME>)"})
    fuzzer.run("a.tif", tiff_with(description), read);

  const Geometry geometry = Geometry::of_grid({0, 1, 2}, {1, 2, 3});
  write_file(fuzzer.folder / "data", std::string(96, '\1'));
  gzip_file(fuzzer.folder / "data", fuzzer.folder / "data.gz");
  const std::string packed(map_file(fuzzer.folder / "data.gz").text());
  fuzzer.run("a.nrrd", nrrd_header({2, 3, 4}, {}, geometry) + packed, read);
  fuzzer.run("a.mha", metaimage_header({2, 3, 4}, {}, geometry) + std::string(96, '\1'), read);

  const fs::path group = fuzzer.folder / "a.ome.zarr";
  fs::create_directories(group / "0");
  write_zarr(group / "0", volume_of("", {1, 2, 3}, {1, 2, 3, 4, 5, 6}), {}, 0, 1);
  write_ome_group(group, 3, geometry);
  fuzzer.run("a.ome.zarr/.zattrs", std::string(map_file(group / ".zattrs").text()),
             [&](const std::string&) { read(group); });
}

TEST_CASE("damaged tables and lists are read or rejected") {
  Fuzzer fuzzer;
  Notices notices;
  for (const bool has_header : {false, true}) {
    fuzzer.run("a.csv",
               "\xEF\xBB\xBFTitle\r\n\r\nid;\"a \"\"b\"\"\";c\r\nx;1,5;\"2\"\r\ny;-3e2;4\r\n",
               [&](const std::string& path) {
                 const CsvTable table(path, {.skipped_columns = 1, .has_header = has_header},
                                      notices, [](Index, const std::vector<double>&) {});
                 for (Index row = 0; row < table.rows(); ++row)
                   REQUIRE(std::ssize(table.row(row)) == table.columns());
               });
  }
  fuzzer.run("list.txt", "a b.jpg 1\r\n\r\nc.png\t0\n", [&](const std::string& path) {
    proto::Reader reader;
    reader.set_data_filename(path);
    REQUIRE(readers::imagenet(reader, {{}, 2, notices}).size > 0);
  });
}

}  // namespace

}  // namespace tilewise
