#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

/// Generated code has unused declarations, so warnings are noise.
constexpr std::array options = {"--std=c++20", "--device-as-default-execution-space",
                                "--disable-warnings"};

void require_known(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  if (std::ranges::count(known, architecture) == 0) {
    reject("this CUDA toolkit cannot compile for sm_{}, only for sm_{}. Use a toolkit that can.",
           architecture, fmt::join(known, ", sm_"));
  }
}

class CudaToolkit final : public gpu::Toolkit {
 public:
  std::string compiler() const override {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    return fmt::format("NVRTC {}.{} {}", major, minor, fmt::join(options, " "));
  }

  std::string compile(const std::string& source, int architecture) const override {
    require_known(architecture);
    nvrtcProgram program = nullptr;
    check(nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
    const auto owner = own(program, [](nvrtcProgram owned) { return nvrtcDestroyProgram(&owned); });
    const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
    const std::vector<const char*> all =
        joined({options.begin(), options.end()}, std::vector{target.c_str()});
    const auto text_of = [&](auto* get_size, auto* get) {
      std::size_t size = 0;
      check(get_size(program, &size));
      std::string text(size, '\0');
      check(get(program, text.data()));
      return text;
    };
    const nvrtcResult status = nvrtcCompileProgram(program, count_of(all), all.data());
    if (status != NVRTC_SUCCESS) {
      throw std::runtime_error(
          fmt::format("NVRTC failed: {}\n{:.2000}", nvrtcGetErrorString(status),
                      text_of(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str()));
    }
    return text_of(nvrtcGetCUBINSize, nvrtcGetCUBIN);
  }

  std::unique_ptr<gpu::Driver> open(int place_on_host) const override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
      reject(
          "there is no GPU: this host has no NVIDIA driver for CUDA {}. Install or update it, run "
          "on "
          "a node with a GPU, or pass --device=cpu.",
          CUDART_VERSION / 1000);
    }
    if (status != cudaSuccess || count == 0) {
      reject(
          "there is no GPU: {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES, ask the scheduler for "
          "one, or pass --device=cpu.",
          cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
    }
    return open_card(place_on_host % count);
  }
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const gpu::Toolkit* tilewise_toolkit() {
  static const CudaToolkit toolkit;
  return &toolkit;
}

}  // namespace tilewise::cuda
