/* Links two models, `first` and `second`, and counts what their calls ask of the C library. The linker wraps
 * the functions below. */
#include <stdio.h>
#include <string.h>

#include "first.h"
#include "second.h"

static int requests;

#define COUNT(name)                                                           \
  void* __real_##name(void*, void*, void*, void*, void*, void*);              \
  void* __wrap_##name(void* a, void* b, void* c, void* d, void* e, void* f) { \
    ++requests;                                                               \
    return __real_##name(a, b, c, d, e, f);                                   \
  }
COUNT(malloc)
COUNT(calloc)
COUNT(realloc)
COUNT(aligned_alloc)
COUNT(posix_memalign)
COUNT(mmap)
COUNT(pthread_mutex_lock)
COUNT(pthread_once)
COUNT(syscall)

int main(void) {
  static float x[150 * 150], y[first_max_n * 6], z[6][150 * 150];
  first_instance* filter;
  second_instance* algebra;
  first_error error;
  for (int i = 0; i < 150 * 150; ++i) x[i] = (float)(i * 37 % 101) / 101;
  if (first_create(NULL, &filter, &error) || second_create(NULL, &algebra, NULL)) return 1;
  const int in_create = requests;
  for (int64_t n = 1; n <= first_max_n; n += 7) {
    if (first_call(filter, &n, x, y, &error)) return 2;
  }
  if (second_call(algebra, x, z[0], z[1], z[2], z[3], z[4], z[5], NULL)) return 3;
  printf("%d %d\n", in_create, requests - in_create);

  const int64_t n = 2;
  printf("%d ", first_call(filter, &n, NULL, y, &error));
  puts(error.message);
  printf("%d ", first_call(NULL, &n, x, y, &error));
  puts(error.message);
  first_destroy(filter);
  second_destroy(algebra);
  return 0;
}
