#include "commands/doctor.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include "base/installation.hpp"
#include "base/text.hpp"
#include "device/toolkit.hpp"
#include "engine/host.hpp"
#include "engine/self_check.hpp"

namespace tilewise {
namespace {

class Examination {
 public:
  explicit Examination(Console& console) : console_(console) {}

  void show(std::string_view label, const std::string& text) {
    console_.line(fmt::format("{:11} {}", label, text));
  }

  /// Shows what `find` returns, or else why it has thrown. Returns false in that case.
  bool attempt(std::string_view label, const std::function<std::string()>& find) {
    try {
      show(label, find());
      return true;
    } catch (const std::runtime_error& error) {
      show(label, error.what());
      return false;
    }
  }

  void check(const std::string& device, const std::function<std::vector<SelfCheck>()>& run) {
    const bool has_passed = attempt("Self-check", [&] {
      const std::vector<SelfCheck> checks = run();
      Names failures;
      for (const SelfCheck& each : checks) {
        if (!each.has_passed()) failures.push_back(each.describe());
      }
      if (!failures.empty()) give_up("{} FAILS:\n  {}", device, fmt::join(failures, "\n  "));
      return fmt::format("{} passes all {} checks", device, checks.size());
    });
    if (!has_passed) failed.push_back(device);
  }

  Names failed;

 private:
  Console& console_;
};

void show_host(Examination& report, int ranks) {
  utsname system{};
  uname(&system);
  report.show("Tilewise", fmt::format("{} ({}), compiler {}", TILEWISE_VERSION,
                                      weakly_canonical(own_library()).string(), __VERSION__));
  report.show("System",
              fmt::format("{} {} {}, with {}", system.sysname, system.release, system.machine,
                          format_bytes(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE))));
  report.show("CPU", describe_cpu());
  report.attempt("MPI", [&] { return fmt::format("{}, with {} rank(s)", describe_mpi(), ranks); });
  report.attempt("Cache", [] { return cache_folder("kernels").parent_path().string(); });
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const char* prefix : {"TILEWISE_", "CUDA_VISIBLE", "NCCL_", "OMP_", "LD_"}) {
      if (std::string_view(*entry).starts_with(prefix)) report.show("Variable", *entry);
    }
  }
}

/// Returns false if there are none.
bool examine_gpus(Examination& report) {
  const gpu::Toolkit* toolkit = nullptr;
  int gpus = 0;
  report.attempt("GPUs", [&] {
    toolkit = &gpu::load_toolkit();
    return std::to_string(gpus = toolkit->gpus());
  });
  if (toolkit == nullptr) return false;
  using enum gpu::Library;
  for (const gpu::Library library : {driver, nvrtc, cublas, cudnn, nccl})
    report.attempt(name_of(library), [&] { return toolkit->version(library); });
  for (int index = 0; index < gpus; ++index) {
    const std::string name = fmt::format("GPU {}", index);
    report.check(name, [&] {
      const std::unique_ptr<gpu::Driver> opened = toolkit->open(index, {});
      const gpu::Card card = opened->card();
      report.show(name, fmt::format("{}, sm_{}, with {} of {} free", card.name, card.architecture,
                                    format_bytes(opened->free_bytes()), format_bytes(card.bytes)));
      Notices notices;
      gpu::Compiler compiler(*toolkit, card.architecture, notices);
      std::vector<SelfCheck> checks = check_gpu(*opened, compiler, notices);
      for (const std::string& line : notices.take_new()) report.show("Notice", line);
      return checks;
    });
  }
  return gpus > 0;
}

}  // namespace

void doctor(std::optional<Device> device, int ranks, Console& console) {
  Examination report(console);
  show_host(report, ranks);
  if (device != Device::gpu) report.check("The CPU", check_cpu);
  if (device != Device::cpu && !examine_gpus(report) && device == Device::gpu)
    reject("there is no GPU to check, for the reason above.");
  if (!report.failed.empty())
    give_up("the self-check has failed on: {}. Send all of this text with a bug report.",
            fmt::join(report.failed, ", "));
}

}  // namespace tilewise
