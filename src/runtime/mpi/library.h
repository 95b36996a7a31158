// MPICH's ABI, as far as Ferrule uses it. The library is loaded when a client first spans processes.
#pragma once

namespace ferrule::runtime::mpi {

/// Communicators, datatypes, requests and the like.
using Handle = int;
using Count = long long;

inline constexpr Handle kWorld = 0x44000000;
inline constexpr Handle kSelf = 0x44000001;
inline constexpr Handle kByte = 0x4c00010d;
inline constexpr Handle kErrorsReturn = 0x54000001;
inline constexpr int kAnySource = -2;
inline constexpr int kAnyTag = -1;
inline constexpr int kThreadMultiple = 3;
/// The class of errors MPIX_ERR_EAGAIN.
inline constexpr int kTryAgain = 104;
inline constexpr int kLongestVersionText = 8192;

struct Status {
  int count[2];
  int source;
  int tag;
  int error;
};

using DeleteAttribute = int (*)(Handle communicator, int key, void* value, void* state);

// X(name without MPI_, parameters...). Each returns zero or an error code.
#define FERRULE_MPI_FUNCTIONS(X)                                    \
  X(Initialized, int*)                                              \
  X(Finalized, int*)                                                \
  X(Init_thread, int*, char***, int, int*)                          \
  X(Query_thread, int*)                                             \
  X(Finalize)                                                       \
  X(Get_library_version, char*, int*)                               \
  X(Error_string, int, char*, int*)                                 \
  X(Error_class, int, int*)                                         \
  X(Comm_dup, Handle, Handle*)                                      \
  X(Comm_rank, Handle, int*)                                        \
  X(Comm_size, Handle, int*)                                        \
  X(Comm_set_errhandler, Handle, Handle)                            \
  X(Comm_create_keyval, void*, DeleteAttribute, int*, void*)        \
  X(Comm_set_attr, Handle, int, void*)                              \
  X(Isend_c, const void*, Count, Handle, int, int, Handle, Handle*) \
  X(Improbe, int, int, Handle, int*, Handle*, Status*)              \
  X(Get_count_c, const Status*, Handle, Count*)                     \
  X(Imrecv_c, void*, Count, Handle, Handle*, Handle*)               \
  X(Test, Handle*, int*, Status*)                                   \
  X(T_init_thread, int, int*)                                       \
  X(T_cvar_get_index, const char*, int*)                            \
  X(T_cvar_handle_alloc, int, void*, void**, int*)                  \
  X(T_cvar_read, void*, void*)                                      \
  X(T_cvar_write, void*, const void*)

struct Library {
  /// Loads FERRULE_MPI_LIBRARY, or else the library of the `mpiexec` on PATH, or else the system's. It stays
  /// loaded. The calling thread's calls then return all their errors, even those for which MPICH would end
  /// the process. Throws FailedPrecondition.
  static Library load();

  /// Throws Unavailable unless `code` is zero.
  void check(int code) const;

  /// Once, after MPI has started.
  void prepare_sending();
  /// Starts to send, or returns false where the network takes nothing for that receiver now. MPI_Isend alone
  /// would go on trying for ever if the receiver has died.
  bool try_send(const void* data, Count bytes, int receiver, int tag, Handle communicator,
                Handle* request) const;

#define X(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  FERRULE_MPI_FUNCTIONS(X)
#undef X

 private:
  /// The control variable for the number of tries. Only the network layer `ofi` has it.
  void* tries_ = nullptr;
};

}  // namespace ferrule::runtime::mpi
