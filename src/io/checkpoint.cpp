#include "io/checkpoint.hpp"

#include <zlib.h>
#include <filesystem>
#include <regex>
#include <thread>
#include "base/draft.hpp"
#include "base/text.hpp"
#include "io/checkpoint_folder.hpp"
#include "io/formats/numpy.hpp"
#include "io/shared_file.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;

/// Computes the CRC-32 of several files from pieces, which any rank may add in any order.
class Checksums {
 public:
  explicit Checksums(Index files) : sums_(files) {}

  /// `after` is the number of bytes that follow the piece in its file.
  void add(Index file, std::string_view piece, Index after) {
    sums_[file] ^= crc32_combine(
        crc32_z(0, reinterpret_cast<const Bytef*>(piece.data()), piece.size()), 0, after);
  }

  /// An XOR all-reduce: sums each bit over the ranks and keeps the parity.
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

/// A missing file counts as corruption (`InputError`). Any other error may be transient.
Index size_of_file(const fs::path& path) {
  std::error_code problem;
  const std::uintmax_t size = fs::file_size(path, problem);
  if (problem == std::errc::no_such_file_or_directory || problem == std::errc::not_a_directory)
    reject("{} is missing", path.filename().string());
  if (problem) give_up("cannot read '{}': {}.", path.string(), problem.message());
  return static_cast<Index>(size);
}

/// Calls `take(offset, piece)` over a byte range of a file. Read errors do not count as corruption.
void read_pieces(const fs::path& path, Interval range,
                 const std::function<void(Index, std::string_view)>& take) {
  if (range.empty()) return;
  try {
    const OpenFile file(path);
    for_each_slab({range}, {0}, Index{1} << 22, [&](const Box& piece) {
      take(piece[0].begin, file.read(piece[0].begin, piece[0].size()));
    });
  } catch (const InputError& error) {
    give_up("{}", error.what());
  }
}

std::string contents_of(const fs::path& path) {
  std::string text;
  read_pieces(path, {0, size_of_file(path)}, [&](Index, std::string_view piece) { text += piece; });
  return text;
}

/// The number keeps file names unique after sanitizing and truncation.
std::string file_name(int number, const std::string& array) {
  static const std::regex unsafe("[^A-Za-z0-9_.-]");
  return fmt::format("{:04}-{}.npy", number, std::regex_replace(array.substr(0, 100), unsafe, "_"));
}

/// Calls `use` exactly once, with an empty box on a rank that has no shard or whose `lend` throws.
void with_own_part(Communicator& ranks, const SharedArray& array, const SharedArray::Use& use) {
  bool is_used = false;
  std::exception_ptr fault;
  try {
    array.lend([&](const Box& box, const std::byte* data) {
      is_used = true;
      use(box, data);
    });
  } catch (const std::runtime_error&) {
    fault = std::current_exception();
  }
  if (!is_used) use({}, nullptr);
  ranks.together([&] {
    if (fault) std::rethrow_exception(fault);
  });
}

void write_array(Communicator& ranks, const fs::path& draft, int number, const SharedArray& array,
                 Checksums& sums) {
  const std::string header = npy_header(array.shape, encoding_of(array.dtype));
  const Index size = size_of(array.dtype);
  const Index bytes = std::ssize(header) + entries(array.shape) * size;
  SharedFile file(ranks, draft / file_name(number, array.name),
                  {array.shape, size, std::ssize(header)}, number % ranks.size());
  file.on_write = [&](Index offset, std::string_view piece) {
    sums.add(number, piece, bytes - offset - std::ssize(piece));
  };
  file.put_header(header);
  with_own_part(ranks, array, [&](const Box& box, const std::byte* data) {
    file.put(box, [&](const Box& part) {
      std::string entries;
      for_each_run(shape_of(box), within(part, box), [&](Interval run) {
        entries.append(reinterpret_cast<const char*>(data) + run.begin * size, run.size() * size);
      });
      return entries;
    });
  });
  file.finish();
}

/// Returns the manifest.
Json write_arrays(Communicator& ranks, const fs::path& draft, const Snapshot& snapshot) {
  const std::vector<SharedArray>& arrays = snapshot.arrays;
  Checksums sums(std::ssize(arrays));
  for (int i = 0; i < count_of(arrays); ++i) {
    if (!arrays[i].shape.empty()) write_array(ranks, draft, i, arrays[i], sums);
  }
  std::vector<double> scalars(arrays.size());
  ranks.together([&] {
    for (int i = 0; i < count_of(arrays); ++i) {
      if (!arrays[i].shape.empty()) continue;
      arrays[i].lend([&](const Box&, const std::byte* data) {
        decode(encoding_of(arrays[i].dtype), data, std::span(&scalars[i], 1));
      });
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

/// Lists the checkpoints at or in `path` on rank 0, newest first, and broadcasts the list.
std::vector<std::string> list_candidates(Communicator& ranks, const std::string& path,
                                         Index last_step) {
  std::vector<std::string> found;
  ranks.on_first_rank([&] {
    for (const auto& [step, checkpoint] : checkpoints_in(path)) {
      if (step <= last_step) found.push_back(checkpoint);
    }
    if (fs::exists(fs::path(path) / manifest_file)) found = {path};
  });
  return ranks.broadcast(found);
}

}  // namespace

std::string save_checkpoint(Communicator& ranks, const std::string& folder,
                            const Snapshot& snapshot, Index keep, const std::string& superseded) {
  const std::string path = checkpoint_path(folder, snapshot.step);
  const fs::path draft = ranks.broadcast(draft_name(path));
  try {
    ranks.on_first_rank([&] {
      remove_drafts(folder);
      fs::create_directories(draft);
    });
    const Json manifest = write_arrays(ranks, draft, snapshot);
    ranks.on_first_rank([&] {
      const std::string text = manifest.dump(1) + "\n";
      write_durably(draft / experiment_file, snapshot.experiment);
      write_durably(draft / manifest_file, text);
      write_durably(draft / seal_file, checksum_of(text) + "\n");
      sync_folder(draft);
      publish_checkpoint(draft, folder, snapshot.step);
      for (const auto& [step, other] : checkpoints_in(folder)) {
        if (step == snapshot.step) continue;
        if (step > snapshot.step || other == superseded || --keep <= 0) discard_checkpoint(other);
      }
      remove_drafts(folder);
    });
  } catch (...) {
    if (ranks.rank() == 0) remove_drafts(folder);
    throw;
  }
  return path;
}

void require_replaceable_checkpoint(const std::string& folder, bool has_passes) {
  const auto is_of_its_kind = [&](const auto& entry) {
    const fs::path manifest = fs::path(entry.second) / manifest_file;
    if (!fs::exists(manifest)) return false;
    const Json found = Json::parse(contents_of(manifest), nullptr, false);
    return found.contains("state") && found["state"].contains("passes") == has_passes;
  };
  const auto present = checkpoints_in(folder);
  if (fs::exists(fs::path(folder) / run_lock_file) ||
      fs::exists(fs::path(folder) / manifest_file) || present.size() > 1 ||
      !std::ranges::all_of(present, is_of_its_kind))
    reject(
        "'{}' is a checkpoint, or has some that this save would remove. Save into another folder.",
        folder);
}

void replace_checkpoint(Communicator& ranks, const std::string& folder, const Snapshot& snapshot) {
  std::optional<FolderLock> lock;
  ranks.on_first_rank([&] {
    lock.emplace(folder, FolderLock::Holder::one_save);
    require_replaceable_checkpoint(folder, snapshot.state.contains("passes"));
  });
  save_checkpoint(ranks, folder, snapshot, 1);
}

Checkpoint::Checkpoint(Communicator& ranks, std::string path) : path_(std::move(path)) {
  const fs::path folder = path_;
  std::string text;
  ranks.on_first_rank([&] {
    text = contents_of(folder / manifest_file);
    if (checksum_of(text) != trimmed(contents_of(folder / seal_file)) || !Json::accept(text))
      reject("{} fails its checksum", manifest_file);
  });
  manifest_ = Json::parse(ranks.broadcast(text));
  if (manifest_.at("version") > format_version) return;

  const Json& expected = manifest_.at("crc32");
  std::vector<double> sizes(expected.size());
  ranks.on_first_rank([&] {
    for (Index number = 0; const auto& item : expected.items())
      sizes[number++] = static_cast<double>(size_of_file(folder / item.key()));
  });
  ranks.combine_all(sizes, Reduction::sum);
  Checksums sums(std::ssize(expected));
  ranks.together([&] {
    if (!fs::exists(folder / manifest_file))
      give_up("rank {} does not see '{}'. Use a file system that all ranks share.", ranks.rank(),
              path_);
    for (Index number = 0; const auto& item : expected.items()) {
      const auto size = static_cast<Index>(sizes[number]);
      read_pieces(folder / item.key(), even_piece(size, ranks.size(), ranks.rank()),
                  [&](Index offset, std::string_view piece) {
                    sums.add(number, piece, size - offset - std::ssize(piece));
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

Checkpoint Checkpoint::open_with_retries(Communicator& ranks, const std::string& path) {
  for (const int milliseconds : {50, 500}) {
    try {
      return {ranks, path};
    } catch (const std::runtime_error&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    }
  }
  return {ranks, path};
}

std::optional<Checkpoint> Checkpoint::find(Communicator& ranks, const std::string& path,
                                           Damaged damaged, Notices& notices, Index last_step) {
  const std::vector<std::string> candidates = list_candidates(ranks, path, last_step);
  std::vector<std::string> faults;
  for (const std::string& candidate : candidates) {
    std::optional<Checkpoint> found;
    try {
      found = open_with_retries(ranks, candidate);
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
        if (damaged == Damaged::set_aside && ranks.rank() == 0)
          set_aside(candidates[i], ".damaged");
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
