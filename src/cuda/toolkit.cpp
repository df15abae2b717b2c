#include <algorithm>
#include <regex>

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

/// Generated code has unused declarations, so warnings are noise. A product and a sum of different
/// operators must not contract: the result would depend on which operators share a kernel.
constexpr std::array options = {"--std=c++20", "--device-as-default-execution-space",
                                "--disable-warnings", "--fmad=false", "--ptxas-options=-v"};

void require_known(int architecture) {
  int count = 0;
  check(TW_NVRTC(nvrtcGetNumSupportedArchs)(&count));
  std::vector<int> known(count);
  check(TW_NVRTC(nvrtcGetSupportedArchs)(known.data()));
  if (std::ranges::count(known, architecture) == 0) {
    reject("this CUDA toolkit cannot compile for sm_{}, only for sm_{}. Use a toolkit that can.",
           architecture, fmt::join(known, ", sm_"));
  }
}

int count_spilling_kernels(const std::string& log) {
  const std::regex spills("[1-9][0-9]* bytes spill stores");
  return static_cast<int>(std::distance(std::sregex_iterator(log.begin(), log.end(), spills), {}));
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(TW_NVRTC(nvrtcVersion)(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

class CudaToolkit final : public gpu::Toolkit {
 public:
  std::string version(gpu::Library library) const override {
    const auto with_file = [](const std::string& number, auto* function) {
      return fmt::format("{} ({})", number, file_of(reinterpret_cast<const void*>(function)));
    };
    const auto dotted = [](std::size_t code) {
      return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
    };
    int code = 0;
    switch (library) {
      case gpu::Library::driver:
        check(TW_DRIVER(cuDriverGetVersion)(&code));
        return with_file(fmt::format("for CUDA {}.{}", code / 1000, code / 10 % 100),
                         TW_DRIVER(cuInit));
      case gpu::Library::nvrtc: return with_file(nvrtc_version(), TW_NVRTC(nvrtcVersion));
      case gpu::Library::cublas:
        for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
          int digits = 0;
          check(TW_CUBLAS(cublasGetProperty)(part, &digits));
          code = 100 * code + digits;
        }
        return with_file(dotted(code), TW_CUBLAS(cublasGetProperty));
      case gpu::Library::cudnn:
        return with_file(dotted(TW_CUDNN(cudnnGetVersion)()), TW_CUDNN(cudnnGetVersion));
      default:
        check(TW_NCCL(ncclGetVersion)(&code));
        return with_file(dotted(code), TW_NCCL(ncclGetVersion));
    }
  }

  std::string compiler() const override {
    return fmt::format("NVRTC {} {}", nvrtc_version(), fmt::join(options, " "));
  }

  gpu::Binary compile(const std::string& source, int architecture) const override {
    require_known(architecture);
    nvrtcProgram program = nullptr;
    check(
        TW_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
    const auto owner =
        own(program, [](nvrtcProgram owned) { return TW_NVRTC(nvrtcDestroyProgram)(&owned); });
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
    const nvrtcResult status = TW_NVRTC(nvrtcCompileProgram)(program, count_of(all), all.data());
    const std::string log = text_of(TW_NVRTC(nvrtcGetProgramLogSize), TW_NVRTC(nvrtcGetProgramLog));
    if (status != NVRTC_SUCCESS)
      give_up("NVRTC failed: {}\n{:.2000}", TW_NVRTC(nvrtcGetErrorString)(status), log.c_str());
    return {text_of(TW_NVRTC(nvrtcGetCUBINSize), TW_NVRTC(nvrtcGetCUBIN)),
            count_spilling_kernels(log)};
  }

  int gpus() const override {
    int count = 0;
    CUresult status = TW_DRIVER(cuInit)(0);
    if (status == CUDA_SUCCESS) status = TW_DRIVER(cuDeviceGetCount)(&count);
    if (count == 0) {
      reject(
          "there is no GPU: {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES, ask the scheduler for "
          "one, or pass --device=cpu.",
          describe(status == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : status));
    }
    return count;
  }

  std::unique_ptr<gpu::Driver> open(int place_on_host,
                                    const gpu::Allocator& allocator) const override {
    return open_card(place_on_host % gpus(), allocator);
  }
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const gpu::Toolkit* tilewise_toolkit() {
  static const CudaToolkit toolkit;
  return &toolkit;
}

}  // namespace tilewise::cuda
