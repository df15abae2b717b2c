#include "comm/mpi_library.hpp"

#include <absl/strings/str_split.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/shape.hpp"

namespace tilewise::mpi {
namespace {

namespace fs = std::filesystem;

struct Family {
  std::string_view name;
  Names files;
};

constexpr Constants mpich_constants{.comm_world = 0x44000000,
                                    .info_null = 0x1c000000,
                                    .errors_are_fatal = 0x54000000,
                                    .byte = 0x4c00010d,
                                    .int32 = 0x4c000405,
                                    .int64 = 0x4c00083a,
                                    .float32 = 0x4c00040a,
                                    .float64 = 0x4c00080b,
                                    .sum = 0x58000003,
                                    .max = 0x58000001,
                                    .in_place = -1,
                                    .status_ignore = 1,
                                    .any_source = -2,
                                    .comm_type_shared = 1};

/// As in a linked program, a preloaded profiler comes first, and so does the program's own copy of
/// a variable.
void* address_of(void* library, const std::string& name) {
  void* global = dlsym(RTLD_DEFAULT, name.c_str());
  return global != nullptr ? global : dlsym(library, name.c_str());
}

Constants open_mpi_constants(void* library) {
  const auto object = [&](const std::string& name) {
    return reinterpret_cast<Handle>(address_of(library, "ompi_mpi_" + name));
  };
  return {.comm_world = object("comm_world"),
          .info_null = object("info_null"),
          .errors_are_fatal = object("errors_are_fatal"),
          .byte = object("byte"),
          .int32 = object("int"),
          .int64 = object("int64_t"),
          .float32 = object("float"),
          .float64 = object("double"),
          .sum = object("op_sum"),
          .max = object("op_max"),
          .in_place = 1,
          .status_ignore = 0,
          .any_source = -1,
          .comm_type_shared = 0};
}

/// The families that the launcher can connect, the likelier first.
std::vector<Family> families_of_launcher() {
  const Family open_mpi{"Open MPI", {"libmpi.so.40"}};
  // Intel MPI, MVAPICH and Cray's MPI have MPICH's binary interface.
  const Family mpich{"MPICH",
                     {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", "libmpi_gnu.so.12"}};
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return {open_mpi};
  for (const char* variable : {"PMI_RANK", "PALS_RANKID", "MV2_COMM_WORLD_SIZE", "ALPS_APP_PE"}) {
    if (std::getenv(variable) != nullptr) return {mpich, open_mpi};
  }
  return {open_mpi, mpich};
}

/// The library folders of the launcher's own installation, whose MPI is sure to fit it.
std::vector<fs::path> folders_of_launcher() {
  for (pid_t process = getppid(); process > 1;
       process = facts_of_process(process).value_or(ProcessFacts()).parent) {
    std::error_code ignored;
    const fs::path program = fs::read_symlink(fmt::format("/proc/{}/exe", process), ignored);
    for (const char* name : {"prte", "orte", "hydra", "mpirun", "mpiexec"}) {
      if (!program.filename().string().starts_with(name)) continue;
      const fs::path prefix = program.parent_path().parent_path();
      return {prefix / "lib", prefix / "lib64", prefix / "lib/release"};
    }
  }
  return {};
}

/// Those that an environment module has put on the PATH, as srun's parents do not show them.
std::vector<fs::path> folders_beside_mpiexec() {
  std::vector<fs::path> folders;
  const char* path = std::getenv("PATH");
  for (const std::string_view entry : absl::StrSplit(path == nullptr ? "" : path, ':')) {
    const fs::path folder = entry;
    std::error_code missing;
    const fs::path program = fs::canonical(folder / "mpiexec", missing);
    if (folder.is_absolute() && !missing)
      folders.push_back(program.parent_path().parent_path() / "lib");
  }
  return folders;
}

void* find_loaded() {
  // A program that links to MPI may have it under any name.
  if (Dl_info found{}; dladdr(dlsym(RTLD_DEFAULT, "PMPI_Init_thread"), &found) != 0) {
    void* library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return library != nullptr ? library : dlopen(nullptr, RTLD_LAZY);
  }
  for (const Family& family : families_of_launcher()) {
    for (const std::string& file : family.files) {
      if (void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return library;
    }
  }
  return nullptr;
}

void* open_file(const fs::path& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr && file.is_absolute() && exists(file))
    reject("cannot load MPI: {}. Load its environment module, or install it again.", dlerror());
  return library;
}

void* open_library() {
  if (const char* file = std::getenv("TILEWISE_MPI_LIBRARY"); file != nullptr && *file != '\0') {
    if (void* library = dlopen(file, RTLD_NOW)) return library;
    reject("cannot load TILEWISE_MPI_LIBRARY: {}.", dlerror());
  }
  if (void* library = find_loaded()) return library;
  const std::vector<Family> families = families_of_launcher();
  // An empty folder stands for the dynamic linker's search path.
  for (const auto& folders : {folders_of_launcher(), {fs::path()}, folders_beside_mpiexec()}) {
    for (const Family& family : families) {
      for (const fs::path& folder : folders) {
        for (const std::string& file : family.files) {
          if (void* library = open_file(folder / file)) return library;
        }
      }
    }
  }
  Names wanted;
  for (const Family& family : families)
    wanted.push_back(fmt::format("{}'s {}", family.name, family.files[0]));
  reject(
      "several processes need MPI, but {} was not found. Load the site's MPI module, or name the "
      "file in TILEWISE_MPI_LIBRARY, or run 'pip install mpich' and start the job with its "
      "mpiexec.",
      fmt::join(wanted, " or "));
}

std::mutex loading;
std::optional<Library> loaded;

}  // namespace

Library::Symbol Library::find(const char* name) const {
  void* address = address_of(library_, name);
  if (address == nullptr)
    reject("the MPI library lacks {}. Use Open MPI 4 or MPICH 3.4, or a later release.", name);
  return {address};
}

Library::Library(void* library) : Constants(open_mpi_constants(library)), library_(library) {
  if (comm_world != 0) return;
  // MPICH's interface has this function for MPI_COMM_DUP_FN, and MPI 5's standard one does not.
  if (address_of(library, "MPIR_Dup_fn") == nullptr)
    reject("{} has neither Open MPI's binary interface nor MPICH's. Use one of those.", version());
  static_cast<Constants&>(*this) = mpich_constants;
}

std::string Library::version() const {
  // MPICH's MPI_MAX_LIBRARY_VERSION_STRING, which is the larger.
  std::string text(8192, '\0');
  int length = 0;
  get_library_version(text.data(), &length);
  text.resize(text.find_first_of(std::string_view(",\n\0", 3)));
  std::ranges::replace(text, '\t', ' ');
  const auto repeats = std::ranges::unique(text, [](char a, char b) { return a == ' ' && b == a; });
  text.erase(repeats.begin(), repeats.end());
  return text;
}

bool Library::test_all(std::vector<Handle>& requests) const {
  for (; !requests.empty(); requests.pop_back()) {
    int done = 0;
    test(&requests.back(), &done, status_ignore);
    if (done == 0) return false;
  }
  return true;
}

const Library& library() {
  static const Library& bound = []() -> const Library& {
    const std::scoped_lock lock(loading);
    return loaded ? *loaded : loaded.emplace(open_library());
  }();
  return bound;
}

const Library* loaded_library() {
  const std::scoped_lock lock(loading);
  if (void* library = loaded ? nullptr : find_loaded()) loaded.emplace(library);
  return loaded ? &*loaded : nullptr;
}

}  // namespace tilewise::mpi
