#include <dlfcn.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include "emulator/blocks.hpp"
#include "emulator/machine.hpp"

namespace tilewise::emulator {
namespace {

// The host's compiler turns a module into a shared library, which traps on misaligned accesses and
// overflowing indices. A binary is its size and then that library.

struct Program {
  std::string source;
  std::string binary;
};

Program& program_of(nvrtcProgram handle) { return *reinterpret_cast<Program*>(handle); }

struct Function {
  void (*run)(const void* parameter, unsigned block, unsigned thread, void (*barrier)());
  std::size_t addresses;
  int gpu;
};

struct Library {
  void* handle;
  std::vector<std::unique_ptr<Function>> functions;
};

/// A folder that goes with its contents.
struct Scratch {
  Scratch() { require(mkdtemp(path.data()) != nullptr, "no temporary folder"); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "emulated-XXXXXX";
};

bool succeeds(std::vector<std::string> command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  std::string path = fmt::format("PATH={}", std::getenv("PATH"));
  const std::array<char*, 2> environment = {path.data()};
  pid_t child = 0;
  int status = 1;
  return posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environment.data()) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

extern "C" {

nvrtcResult nvrtcVersion(int* major, int* minor) {
  // No real module may be mistaken for one of these.
  *major = 0;
  *minor = static_cast<int>(setting("OPTIMIZATION", 0));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  *program = reinterpret_cast<nvrtcProgram>(new Program{source});
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete &program_of(*program);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int option_count, const char* const* options) {
  count("compilations");
  // NVRTC contracts unless it is told not to. The host's compiler does so only when it optimizes.
  const bool contracts =
      std::count(options, options + option_count, std::string_view("--fmad=false")) == 0;
  Program& program = program_of(handle);
  const Scratch scratch;
  std::string exports;
  for (int i = 0; program.source.find(fmt::format(" kernel{}(", i)) != std::string::npos; ++i)
    exports += fmt::format("TW_EXPORT(kernel{})\n", i);
  std::ofstream(scratch.path + "/module.cpp") << program.source << exports;
  if (!succeeds({HOST_COMPILER, "-std=c++20",
                 fmt::format("-O{}", contracts ? 2 : setting("OPTIMIZATION", 0)), "-w",
                 contracts ? "-march=native" : "-ffp-contract=off", "-shared", "-fPIC",
                 "-fno-exceptions", "-fno-gnu-unique", "-fno-strict-aliasing",
                 "-fvisibility-inlines-hidden", "-Wl,-Bsymbolic",
                 "-fsanitize=alignment,signed-integer-overflow",
                 "-fsanitize-undefined-trap-on-error", "-include", HOST_HEADER,
                 scratch.path + "/module.cpp", "-o", scratch.path + "/module.so"})) {
    return NVRTC_ERROR_COMPILATION;
  }
  std::ostringstream library;
  library << std::ifstream(scratch.path + "/module.so", std::ios::binary).rdbuf();
  program.binary = fmt::format("{:15} {}", library.view().size(), library.view());
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t* bytes) {
  *bytes = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char*) { return NVRTC_SUCCESS; }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  *bytes = program_of(program).binary.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* binary) {
  program_of(program).binary.copy(binary, std::string::npos);
  return NVRTC_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* library, const void* binary) {
  current_gpu();
  const auto* bytes = static_cast<const char*>(binary);
  const Scratch scratch;
  std::ofstream(scratch.path + "/module.so", std::ios::binary)
      .write(bytes + 16, std::stoll(std::string(bytes, 16)));
  void* handle = dlopen((scratch.path + "/module.so").c_str(), RTLD_NOW);
  if (handle == nullptr) return CUDA_ERROR_INVALID_IMAGE;
  *library = reinterpret_cast<CUmodule>(new Library{handle});
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
  const std::unique_ptr<Library> library(reinterpret_cast<Library*>(handle));
  dlclose(library->handle);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule handle, const char* name) {
  auto& library = *reinterpret_cast<Library*>(handle);
  void* run = dlsym(library.handle, fmt::format("{}_run", name).c_str());
  const void* bytes = dlsym(library.handle, fmt::format("{}_bytes", name).c_str());
  if (run == nullptr || bytes == nullptr) return CUDA_ERROR_NOT_FOUND;
  library.functions.push_back(
      std::make_unique<Function>(reinterpret_cast<decltype(Function::run)>(run),
                                 *static_cast<const int*>(bytes) / sizeof(void*), current_gpu()));
  *kernel = reinterpret_cast<CUfunction>(library.functions.back().get());
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void** parameters, void**) {
  count("kernels");
  const Function function = *reinterpret_cast<const Function*>(kernel);
  if (blocks == 0) return CUDA_ERROR_INVALID_VALUE;
  if (function.gpu != current_gpu()) return CUDA_ERROR_INVALID_HANDLE;
  auto* const* given = static_cast<std::byte* const*>(parameters[0]);
  std::vector<std::byte*> addresses(given, given + function.addresses);
  for (std::byte*& address : addresses) {
    const int owner = gpu_of(address);
    require(owner < 0 || owner == function.gpu, "a kernel uses another GPU's memory");
    address = reveal(address);
  }
  enqueue(stream, [=] {
    // A result that depends on the order of threads or blocks should not survive both.
    thread_local unsigned launches = 0;
    const bool backwards = ++launches % 3 == 0;
    for (unsigned i = 0; i < blocks; ++i) {
      run_block(static_cast<int>(threads), backwards, [&](int thread) {
        function.run(static_cast<const void*>(addresses.data()), backwards ? blocks - 1 - i : i,
                     thread, barrier);
      });
    }
  });
  return CUDA_SUCCESS;
}
}

}  // namespace tilewise::emulator
