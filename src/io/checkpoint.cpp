#include "io/checkpoint.hpp"

#include <zlib.h>
#include <filesystem>
#include <regex>
#include "base/text.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/raw.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;
constexpr const char* manifest_file = "manifest.json";
constexpr const char* seal_file = "manifest.crc32";
constexpr const char* experiment_file = "experiment.prototext";
/// Ends the name of a folder that is being written or removed.
constexpr const char* draft_suffix = ".part";

/// The CRC-32 of each of some files, from pieces that any rank sees in any order.
class Checksums {
 public:
  explicit Checksums(Index files) : sums_(files) {}

  /// `after` is the number of bytes that follow the piece in its file.
  void add(Index file, std::string_view piece, Index after) {
    sums_[file] ^= crc32_combine(
        crc32_z(0, reinterpret_cast<const Bytef*>(piece.data()), piece.size()), 0, after);
  }

  /// Ranks add each bit, and keep the parity.
  void combine(Communicator& ranks) {
    std::vector<double> bits(32 * sums_.size());
    for (std::size_t i = 0; i < bits.size(); ++i)
      bits[i] = static_cast<double>(sums_[i / 32] >> i % 32 & 1);
    ranks.combine_all(bits, Reduction::sum);
    std::ranges::fill(sums_, 0);
    for (std::size_t i = 0; i < bits.size(); ++i)
      sums_[i / 32] |= static_cast<uLong>(bits[i]) % 2 << i % 32;
  }

  std::string of(Index file) const { return fmt::format("{:08x}", sums_[file]); }

 private:
  std::vector<uLong> sums_;
};

std::string checksum_of(std::string_view text) {
  Checksums sums(1);
  sums.add(0, text, 0);
  return sums.of(0);
}

std::string contents_of(const fs::path& path) {
  const OpenFile file(path);
  return file.read(0, file.size());
}

void write_durably(const fs::path& path, std::string_view text) {
  const OpenFile file(path, OpenFile::Access::write);
  file.write(0, text);
  file.sync();
}

std::string folder_name(Index step) { return fmt::format("step-{:08}", step); }

/// From the latest.
std::vector<Index> steps_in(const std::string& folder) {
  std::vector<Index> steps;
  if (!fs::is_directory(folder)) return steps;
  for (const fs::directory_entry& member : fs::directory_iterator(folder)) {
    const std::string name = member.path().filename();
    const Index step = parse_integer(name.substr(name.find('-') + 1)).value_or(0);
    if (name == folder_name(step)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

void remove_drafts(const std::string& folder) {
  static const std::regex draft(R"(step-\d+(\.old)?\.part)");
  std::error_code ignored;
  for (const fs::path& member :
       std::vector<fs::path>(fs::directory_iterator(folder, ignored), {})) {
    if (std::regex_match(member.filename().string(), draft)) fs::remove_all(member, ignored);
  }
}

/// The number keeps names apart, whatever their letters.
std::string file_name(int number, const std::string& array) {
  static const std::regex unsafe("[^A-Za-z0-9_.-]");
  return fmt::format("{:04}-{}.npy", number, std::regex_replace(array.substr(0, 100), unsafe, "_"));
}

void write_own_part(const SharedArray& array, const fs::path& path, bool writes_header,
                    const std::function<void(std::string_view, Index)>& note) {
  const std::string header = npy_header(array.shape, encoding_of(array.dtype));
  const Index size = size_of(array.dtype);
  const Index bytes = std::ssize(header) + entries(array.shape) * size;
  std::optional<OpenFile> file;
  const auto put = [&](Index offset, std::string_view piece) {
    (file ? *file : file.emplace(path, OpenFile::Access::write)).write(offset, piece);
    note(piece, bytes - offset - std::ssize(piece));
  };
  if (writes_header) put(0, header);
  array.lend([&](const Box& box, const std::byte* next) {
    for_each_run(array.shape, box, [&](Interval run) {
      put(std::ssize(header) + run.begin * size,
          {reinterpret_cast<const char*>(next), static_cast<std::size_t>(run.size() * size)});
      next += run.size() * size;
    });
  });
  if (file) file->sync();
}

/// Returns the manifest.
Json write_arrays(Communicator& ranks, const fs::path& draft, const Snapshot& snapshot) {
  const std::vector<SharedArray>& arrays = snapshot.arrays;
  Checksums sums(std::ssize(arrays));
  std::vector<double> scalars(arrays.size());
  ranks.together([&] {
    for (int i = 0; i < count_of(arrays); ++i) {
      if (arrays[i].shape.empty()) {
        arrays[i].lend([&](const Box&, const std::byte* data) {
          decode(encoding_of(arrays[i].dtype), data, std::span(&scalars[i], 1));
        });
      } else {
        write_own_part(arrays[i], draft / file_name(i, arrays[i].name), ranks.rank() == 0,
                       [&](std::string_view piece, Index after) { sums.add(i, piece, after); });
      }
    }
  });
  sums.combine(ranks);
  ranks.combine_all(scalars, Reduction::sum);
  Json manifest = {{"format", "tilewise checkpoint"},
                   {"version", format_version},
                   {"step", snapshot.step},
                   {"state", snapshot.state},
                   {"arrays", Json::object()},
                   {"scalars", Json::object()},
                   {"crc32", {{experiment_file, checksum_of(snapshot.experiment)}}}};
  for (int i = 0; i < count_of(arrays); ++i) {
    const std::string& name = arrays[i].name;
    if (arrays[i].shape.empty()) {
      manifest["scalars"][name] = scalars[i];
    } else {
      manifest["arrays"][name] = file_name(i, name);
      manifest["crc32"][file_name(i, name)] = sums.of(i);
    }
  }
  return manifest;
}

/// A checkpoint loses its name before any of its files.
void discard(const fs::path& path) { fs::rename(path, path.string() + ".old" + draft_suffix); }

void set_aside(const std::string& path) {
  std::string name = path + ".damaged";
  while (fs::exists(name)) name += "_";
  fs::rename(path, name);
}

}  // namespace

std::string save_checkpoint(Communicator& ranks, const std::string& folder,
                            const Snapshot& snapshot, Index keep) {
  const fs::path path = fs::path(folder) / folder_name(snapshot.step);
  const fs::path draft = path.string() + draft_suffix;
  const auto on_first_rank = [&](const std::function<void()>& work) {
    ranks.together(ranks.rank() == 0 ? work : [] {});
  };
  try {
    on_first_rank([&] {
      remove_drafts(folder);
      fs::create_directories(draft);
    });
    const Json manifest = write_arrays(ranks, draft, snapshot);
    on_first_rank([&] {
      const std::string text = manifest.dump(1) + "\n";
      write_durably(draft / experiment_file, snapshot.experiment);
      write_durably(draft / manifest_file, text);
      write_durably(draft / seal_file, checksum_of(text) + "\n");
      sync_folder(draft);
      if (fs::exists(path)) discard(path);
      fs::rename(draft, path);
      sync_folder(folder);
      for (const Index step : steps_in(folder)) {
        if (step > snapshot.step || keep-- <= 0) discard(fs::path(folder) / folder_name(step));
      }
      remove_drafts(folder);
    });
  } catch (...) {
    if (ranks.rank() == 0) remove_drafts(folder);
    throw;
  }
  return path;
}

Checkpoint::Checkpoint(Communicator& ranks, std::string path) : path_(std::move(path)) {
  const fs::path folder = path_;
  std::string text;
  ranks.together([&] {
    if (ranks.rank() > 0) return;
    text = contents_of(folder / manifest_file);
    if (checksum_of(text) != trimmed(contents_of(folder / seal_file)) || !Json::accept(text))
      reject("{} fails its checksum", manifest_file);
  });
  manifest_ = Json::parse(ranks.broadcast(text));
  if (manifest_.at("version") > format_version) return;

  const Json& expected = manifest_.at("crc32");
  Checksums sums(std::ssize(expected));
  ranks.together([&] {
    for (Index number = 0; const auto& item : expected.items()) {
      const OpenFile file(folder / item.key());
      const Index size = file.size();
      for_each_slab({even_piece(size, ranks.size(), ranks.rank())}, {0}, Index{1} << 22,
                    [&](const Box& piece) {
                      sums.add(number, file.read(piece[0].begin, piece[0].size()),
                               size - piece[0].end);
                    });
      ++number;
    }
  });
  sums.combine(ranks);
  for (Index number = 0; const auto& item : expected.items()) {
    if (sums.of(number++) != item.value().get<std::string>())
      reject("{} fails its checksum", item.key());
  }
}

std::optional<Checkpoint> Checkpoint::find(Communicator& ranks, const std::string& path,
                                           Damaged damaged, Notices& notices, Index last_step) {
  std::vector<std::string> candidates;
  ranks.together([&] {
    for (const Index step : steps_in(path)) {
      if (step <= last_step) candidates.push_back(fs::path(path) / folder_name(step));
    }
    if (fs::exists(fs::path(path) / manifest_file)) candidates = {path};
  });
  const double count = count_of(candidates);
  if (ranks.combine_all(count, Reduction::max) != -ranks.combine_all(-count, Reduction::max))
    reject("the ranks see different checkpoints in '{}'. Use a file system that all of them share.",
           path);
  std::vector<std::string> faults;
  for (const std::string& candidate : candidates) {
    std::optional<Checkpoint> found;
    try {
      found = Checkpoint(ranks, candidate);
    } catch (const InputError& error) {
      faults.push_back(fmt::format("the checkpoint '{}' is damaged ({})", candidate, error.what()));
      continue;
    }
    if (const Json& version = found->manifest_["version"]; version > format_version)
      reject(
          "the checkpoint '{}' has format version {}, but this Tilewise reads up to {}. Use a "
          "later release.",
          candidate, version.dump(), format_version);
    ranks.together([&] {
      for (int i = 0; i < count_of(faults); ++i) {
        notices.add("{}, so an earlier one is used", faults[i]);
        if (damaged == Damaged::set_aside && ranks.rank() == 0) set_aside(candidates[i]);
      }
    });
    return found;
  }
  if (!faults.empty())
    reject(
        "{}, and there is no good one before it. Restore it from a copy, or choose another folder.",
        faults[0]);
  return std::nullopt;
}

std::string Checkpoint::experiment_path() const { return fs::path(path_) / experiment_file; }

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> all;
  for (const char* kind : {"arrays", "scalars"}) {
    for (const auto& item : manifest_.at(kind).items()) all.push_back(item.key());
  }
  return all;
}

bool Checkpoint::has(const std::string& name) const {
  return manifest_.at("arrays").contains(name) || manifest_.at("scalars").contains(name);
}

Volume Checkpoint::open(const std::string& name) const {
  if (const Json& scalars = manifest_.at("scalars"); scalars.contains(name))
    return volume_of(name_in_file(name, path_), {1},
                     {scalars[name].is_null() ? NAN : scalars[name].get<double>()});
  return open_npy_volume(file_of(name));
}

std::pair<DType, Shape> Checkpoint::type_of(const std::string& name) const {
  if (manifest_.at("scalars").contains(name)) return {DType::f64, {}};
  const StoredArray array = open_npy(file_of(name));
  return {array.encoding().size == 4 ? DType::f32 : DType::f64, array.shape()};
}

std::string Checkpoint::file_of(const std::string& array) const {
  return fs::path(path_) / manifest_.at("arrays").at(array).get<std::string>();
}

}  // namespace tilewise
