#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace tilewise::mpi {

/// A communicator, group, request, data type or operation. Open MPI's are pointers, and MPICH's are
/// `int`s, which are passed and stored in the low half of this.
using Handle = std::intptr_t;
static_assert(std::endian::native == std::endian::little && sizeof(Handle) == 8);

/// What the binary interfaces of Open MPI and MPICH define differently.
struct Constants {
  Handle comm_world;
  Handle info_null;
  Handle errors_are_fatal;
  Handle byte;
  Handle int32;
  Handle int64;
  Handle float32;
  Handle float64;
  Handle sum;
  Handle max;
  Handle in_place;
  Handle status_ignore;
  int any_source;
  int comm_type_shared;
};

constexpr int any_tag = -1;
constexpr int thread_serialized = 2;

/// The part of MPI 3.1 that Tilewise uses. It is bound at run time, so that one build serves every
/// site's MPI, and needs none without a launcher.
class Library : public Constants {
  template <class... Arguments> using Function = int (*)(Arguments...);

  /// Converts to a pointer of any function type.
  struct Symbol {
    void* address;
    // NOLINTNEXTLINE(google-explicit-constructor)
    template <class... Arguments> operator Function<Arguments...>() const {
      return reinterpret_cast<Function<Arguments...>>(address);
    }
  };

  void* library_;
  Symbol find(const char* name) const;

 public:
  /// Takes what `dlopen` has returned. Rejects a library with another binary interface.
  explicit Library(void* library);

  /// The first line of what the library says of itself. MPI need not be running.
  std::string version() const;
  /// Makes progress, and drops requests that have completed. Returns true once all have.
  bool test_all(std::vector<Handle>& requests) const;

  Function<int*, char***, int, int*> init_thread = find("MPI_Init_thread");
  Function<int*> initialized = find("MPI_Initialized");
  Function<> finalize = find("MPI_Finalize");
  Function<int*> finalized = find("MPI_Finalized");
  Function<Handle, int> abort = find("MPI_Abort");
  Function<char*, int*> get_library_version = find("MPI_Get_library_version");

  Function<Handle, int*> comm_rank = find("MPI_Comm_rank");
  Function<Handle, int*> comm_size = find("MPI_Comm_size");
  Function<Handle, Handle*> comm_dup = find("MPI_Comm_dup");
  Function<Handle*> comm_free = find("MPI_Comm_free");
  Function<Handle, Handle> comm_set_errhandler = find("MPI_Comm_set_errhandler");
  Function<Handle, int, int, Handle, Handle*> comm_split_type = find("MPI_Comm_split_type");
  Function<Handle, Handle*> comm_group = find("MPI_Comm_group");
  Function<Handle, Handle, int, Handle*> comm_create_group = find("MPI_Comm_create_group");
  Function<Handle, int, const int*, Handle*> group_incl = find("MPI_Group_incl");
  Function<Handle*> group_free = find("MPI_Group_free");

  Function<const void*, int, Handle, int, int, Handle, Handle*> isend = find("MPI_Isend");
  Function<void*, int, Handle, int, int, Handle, Handle*> irecv = find("MPI_Irecv");
  Function<int, int, Handle, int*, Handle> iprobe = find("MPI_Iprobe");
  Function<Handle*, int*, Handle> test = find("MPI_Test");
  Function<Handle, Handle*> ibarrier = find("MPI_Ibarrier");
  Function<void*, int, Handle, int, Handle> bcast = find("MPI_Bcast");
  Function<Handle, void*, int, Handle, Handle, Handle, Handle*> iallreduce = find("MPI_Iallreduce");
};

/// Loads the launcher's MPI on the first call. If there is none, throws and says what to install.
const Library& library();

/// The MPI that Tilewise or the program has loaded, if any.
const Library* loaded_library();

}  // namespace tilewise::mpi
