// What makes a statically linked OpenBLAS a quiet guest. These symbols are hidden, so no other copy of the
// library in the process sees them. layer.cmake makes the linker take this file.
#include <algorithm>
#include <cstddef>
#include <cstring>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker and gfortran choose these names
extern "C" {

/// Stands for OPENBLAS_NUM_THREADS, so that the library starts no threads when it is loaded.
int __wrap_openblas_num_threads_env() { return 1; }

char* __real_getenv(const char* name);

/// OpenBLAS takes AVX2, or a model that has it, to mean FMA, which a hypervisor may hide. The only way to
/// choose its kernels is a variable that it reads when it is loaded, and the host's environment must not
/// change.
char* __wrap_getenv(const char* name) {
#ifdef __x86_64__
  if (std::strcmp(name, "OPENBLAS_CORETYPE") == 0) {
    static char last_core_without_fma[] = "Sandybridge";
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx") && !__builtin_cpu_supports("fma")) return last_core_without_fma;
  }
#endif
  return __real_getenv(name);
}

/// The default prints. Routines report the same fault through `info`.
void xerbla_(const char*, const int*, size_t) {}

/// All that LAPACK needs of gfortran's runtime: `front // back`, cut or padded with blanks to `size`.
void _gfortran_concat_string(size_t size, char* to, size_t front_size, const char* front, size_t back_size,
                             const char* back) {
  char* const end = to + size;
  to = std::copy_n(front, std::min(front_size, size), to);
  to = std::copy_n(back, std::min<size_t>(back_size, end - to), to);
  std::fill(to, end, ' ');
}
}
// NOLINTEND(bugprone-reserved-identifier)
