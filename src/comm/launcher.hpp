#pragma once

namespace tilewise {

/// True for a rank started by mpirun, srun or a similar launcher. False for a standalone process,
/// and for a rank's child process, although that inherits the launcher's variables.
bool has_launcher();

/// As `has_launcher`, but false if the launcher says that it has started one process alone.
bool needs_mpi();

/// This process's rank, as the launcher has announced it, or 0.
int announced_rank();

/// Throws if a launcher started several processes, but each sees a job of one rank.
void require_connected(int job_ranks);

}  // namespace tilewise
