// What makes a statically linked OpenBLAS a quiet guest. These symbols are hidden, so no other copy of the
// library in the process sees them. layer.cmake makes the linker take this file.
#include <algorithm>
#include <cstddef>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker and gfortran choose these names
extern "C" {

/// Stands for OPENBLAS_NUM_THREADS, so that the library starts no threads when it is loaded.
int __wrap_openblas_num_threads_env() { return 1; }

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
