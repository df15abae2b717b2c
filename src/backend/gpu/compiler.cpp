#include "backend/gpu/compiler.hpp"

#include <zlib.h>

#include <atomic>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "base/draft.hpp"
#include "base/file.hpp"
#include "base/installation.hpp"
#include "base/tasks.hpp"

namespace tilewise::gpu {

/// The text of backend/gpu/prelude.inc and its includes, embedded by the build.
extern const std::string_view prelude;

namespace {

/// The source size of a module. Each module repeats the prelude, but modules compile in parallel.
constexpr Index module_bytes = Index{64} << 10;
constexpr Index most_blocks = (Index{1} << 31) - 1;

/// The kernel's source after its name.
std::string definition_of(const Action& action) {
  const auto& routine = std::get<Routine>(action.work);
  ensure(routine.blocks <= most_blocks, "a kernel has too many blocks");
  std::string code = fmt::format(
      "(const Addresses<{}> at) {{\n// {} blocks\n__shared__ Pack<char, {}> shared;\n"
      "char* const pool = shared.entries;\nconst unsigned block = blockIdx.x;\n",
      action.addresses.size(), routine.blocks,
      round_up(std::max<Index>(routine.shared_bytes, 1), 16));
  for (int i = 0; i < count_of(action.addresses); ++i)
    code += fmt::format("char* const p{0} = at.of[{0}];\n", i);
  return code + routine.code + "}\n\n";
}

std::string checksum(std::string_view bytes) {
  return fmt::format("{:08x}",
                     crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace

Compiler::Compiler(const Toolkit& toolkit, int architecture, Notices& notices)
    : toolkit_(toolkit),
      architecture_(architecture),
      cache_(cache_folder("kernels")),
      notices_(notices) {}

std::string Compiler::key_of(const std::string& source) const {
  return fmt::format("// {} for sm_{}\nconstexpr int block_threads = {};\n{}{}",
                     toolkit_.compiler(), architecture_, block_threads, prelude, source);
}

std::filesystem::path Compiler::path_of(const std::string& key) const {
  return cache_ / fmt::format("{:016x}", std::hash<std::string>()(key));
}

// A cache file holds the whole source, the binary's checksum and the binary. A mismatch is a miss,
// and the file is replaced.
std::optional<std::string> Compiler::recall(const std::string& key) const {
  std::ostringstream file;
  file << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string_view contents = file.view();
  const std::size_t start = key.size() + checksum("").size();
  if (contents.size() <= start || !contents.starts_with(key + checksum(contents.substr(start))))
    return std::nullopt;
  return std::string(contents.substr(start));
}

void Compiler::keep(const std::string& key, const std::string& binary) {
  std::error_code shown_below;
  std::filesystem::create_directories(cache_, shown_below);
  try {
    write_file(path_of(key), key + checksum(binary) + binary);
  } catch (const std::runtime_error&) {
    static std::mutex noting;
    const std::scoped_lock lock(noting);
    notices_.add("cannot keep compiled kernels in '{}'; set TILEWISE_CACHE to another folder",
                 cache_.string());
  }
}

std::pair<std::vector<Module>, std::vector<int>> Compiler::build(
    std::span<const Action* const> routines) {
  std::vector<Module> modules;
  std::vector<std::string> sources;
  std::map<std::string, int> known;
  std::vector<int> numbers;
  for (const Action* action : routines) {
    const auto [kernel, is_new] = known.try_emplace(definition_of(*action), count_of(known));
    numbers.push_back(kernel->second);
    if (!is_new) continue;
    if (sources.empty() || std::ssize(sources.back()) >= module_bytes) {
      sources.emplace_back();
      modules.emplace_back();
    }
    std::vector<Entry>& entries = modules.back().entries;
    entries.push_back(
        {fmt::format("kernel{}", entries.size()), std::get<Routine>(action->work).blocks});
    // Without the 1, the assembler spills registers to fit more blocks on a multiprocessor.
    sources.back() +=
        fmt::format("extern \"C\" __global__ void __launch_bounds__(block_threads, 1) {}{}",
                    entries.back().name, kernel->first);
  }
  counts_.kernels += std::ssize(known);
  std::atomic<Index> compiled = 0;
  std::atomic<Index> spilling = 0;
  share_tasks(std::ssize(modules), [&](Index i) {
    const std::string key = key_of(sources[i]);
    if (std::optional<std::string> binary = recall(key)) {
      modules[i].binary = std::move(*binary);
      return;
    }
    Binary binary = toolkit_.compile(key, architecture_);
    spilling += binary.spilling_kernels;
    modules[i].binary = std::move(binary.code);
    keep(key, modules[i].binary);
    compiled += std::ssize(modules[i].entries);
  });
  counts_.compiled += compiled;
  counts_.spilling += spilling;
  return {std::move(modules), std::move(numbers)};
}

}  // namespace tilewise::gpu
