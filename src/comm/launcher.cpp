#include "comm/launcher.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "comm/mpi.hpp"

namespace tilewise {
namespace {

/// An MPI launcher sets at least one of these.
constexpr std::array mpi_variables = {
    "OMPI_COMM_WORLD_SIZE", "PMIX_RANK",   "PMIX_NAMESPACE",       "PMI_RANK",
    "FLUX_TASK_RANK",       "PALS_RANKID", "SLURM_STEP_NUM_TASKS", "MV2_COMM_WORLD_SIZE",
    "ALPS_APP_PE"};
/// torchrun sets both, and torchrun-style launchers set the first.
constexpr std::array torch_variables = {"RANK", "TORCHELASTIC_RUN_ID"};

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

Index number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : parse_integer(text).value_or(0);
}

/// `environment` has a null character before and after each setting.
bool has_same_setting(const std::string& environment, const char* variable) {
  const std::string start = '\0' + std::string(variable) + '=';
  const char* own = std::getenv(variable);
  if (own == nullptr) return environment.find(start) == std::string::npos;
  return environment.find(start + own + '\0') != std::string::npos;
}

/// True if another process already is this rank of the job. A wrapper script has the same
/// variables, but has not loaded any of the `libraries` that join the job.
bool holds_this_rank(pid_t process, const auto& variables, const Names& libraries) {
  const std::string environment = '\0' + process_file(process, "environ");
  return process != getpid() &&
         std::ranges::all_of(variables, std::bind_front(has_same_setting, environment)) &&
         std::ranges::any_of(libraries, [maps = process_file(process, "maps")](const auto& name) {
           return maps.find(name) != std::string::npos;
         });
}

bool is_started_by_a_rank(const auto& variables, const Names& libraries) {
  // A process that a shell has left in the background is still in the rank's process group.
  if (holds_this_rank(getpgrp(), variables, libraries)) return true;
  for (pid_t process = getppid(); process > 1;
       process = facts_of_process(process).value_or(ProcessFacts()).parent) {
    if (holds_this_rank(process, variables, libraries)) return true;
  }
  return false;
}

void refuse_torchrun() {
  const Index size = number_in("WORLD_SIZE");
  // PyTorch job scripts often set RANK from an MPI launcher's variables.
  const bool is_torchrun = is_set("TORCHELASTIC_RUN_ID") ||
                           (is_set("RANK") && std::ranges::none_of(mpi_variables, is_set));
  if (size > 1 && is_torchrun && !is_started_by_a_rank(torch_variables, {"/libtorch"}))
    reject(
        "torchrun or its like started {0} processes, which Tilewise cannot join into one job. "
        "Start it with 'mpirun -n {0}' instead.",
        size);
}

}  // namespace

bool has_launcher() {
  // Under srun, all of torchrun's processes would claim their Slurm task's rank.
  return std::ranges::any_of(mpi_variables, is_set) && !is_set("TORCHELASTIC_RUN_ID") &&
         !is_started_by_a_rank(mpi_variables, {"/libtilewise", "/libmpi"});
}

bool needs_mpi() {
  if (!has_launcher()) return false;
  // A launcher's own count comes before Slurm's, since it may run inside a step.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
    if (is_set(variable)) return number_in(variable) != 1;
  }
  const char* pmix = std::getenv("PMIX_NAMESPACE");
  const bool is_srun = pmix == nullptr || std::string_view(pmix).starts_with("slurm");
  return !is_srun || is_set("FLUX_TASK_RANK") || is_set("PALS_RANKID") || is_set("ALPS_APP_PE") ||
         number_in("SLURM_STEP_NUM_TASKS") != 1;
}

int announced_rank() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    if (is_set(variable)) return static_cast<int>(number_in(variable));
  }
  return 0;
}

void require_connected(int job_ranks) {
  if (job_ranks > 1) return;
  refuse_torchrun();
  if (!needs_mpi()) return;
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "FLUX_JOB_SIZE",
        "PALS_LOCAL_SIZE", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE"}) {
    const bool is_size = std::string_view(variable).ends_with("SIZE");
    if (number_in(variable) > (is_size ? 1 : 0) && !is_set("SLURM_STEP_NUM_TASKS"))
      reject(
          "a launcher started several processes ({} is {}), but MPI did not connect them. Name "
          "the launcher's libmpi in TILEWISE_MPI_LIBRARY, or use the mpiexec of {}.",
          variable, number_in(variable), mpi_version());
  }
  if (const Index tasks = std::max(number_in("SLURM_STEP_NUM_TASKS"), number_in("PMI_SIZE"));
      tasks > 1)
    reject(
        "srun started {} tasks, but MPI did not connect them. Try 'srun --mpi=pmix' for Open MPI, "
        "'srun --mpi=pmi2' for MPICH, or the mpiexec of {}.",
        tasks, mpi_version());
}

}  // namespace tilewise
