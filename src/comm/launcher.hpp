#pragma once

namespace tilewise {

/// True for a rank of mpirun, srun and their kin. A process on its own does without MPI, and so
/// does one that a rank has started, though it inherits the launcher's variables.
bool has_launcher();

/// Rejects a job whose processes would each take themselves for the only rank.
void require_connected(int job_ranks);

}  // namespace tilewise
