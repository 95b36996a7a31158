// The program that comes with a model's library.
#include "emit/c_text.h"

namespace ferrule::emit {
namespace {

constexpr std::string_view kExample = R"C(/* @MARK@. It calls the model on files of raw bytes. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "@N@.h"

enum { SIZES = @N@_num_sizes, ARGUMENTS = @N@_num_arguments, ARRAYS = ARGUMENTS + @N@_num_results };
/* Each list has one more entry, as C has no empty ones. */
static const struct { const char *name; int64_t least, most; } bounds[] = {@BOUNDS@{"", 0, 0}};
static const char *const names[] = {@NAMES@""};

static @N@_instance *model;
static @N@_error error;
static int64_t sizes[SIZES + 1];
static int is_given[SIZES + 1];
static void *arrays[ARRAYS + 1];
static size_t lengths[ARRAYS + 1];

static void quit(const char *subject, const char *message) {
  fprintf(stderr, "example: %s: %s\n", subject, message);
  exit(1);
}

static void usage(void) {
  fprintf(stderr, "usage: example [--threads N] [--repeat N]");
  for (int i = 0; i < SIZES; ++i) fprintf(stderr, " [%s=N]", bounds[i].name);
  for (int i = 0; i < ARRAYS; ++i) fprintf(stderr, " %s", names[i]);
  fprintf(stderr, "\nEach argument and result is a file of raw bytes; @N@.h has their types.\n");
  exit(2);
}

static void *allocate(void *old, size_t bytes) {
  void *memory = realloc(old, bytes + 1);
  if (!memory) quit("memory", "there is too little");
  return memory;
}

static void read_argument(int array, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) quit(path, "cannot open it");
  for (size_t room = 4096; !feof(file); room *= 2) {
    arrays[array] = allocate(arrays[array], room);
    lengths[array] += fread((char *)arrays[array] + lengths[array], 1, room - lengths[array], file);
    if (ferror(file)) quit(path, "cannot read it");
  }
  fclose(file);
}

static void write_result(int array, const char *path) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(arrays[array], 1, lengths[array], file) != lengths[array] || fclose(file))
    quit(path, "cannot write it");
}

static int64_t solution[SIZES + 1];
static int solutions;
enum { INVALID, POSSIBLE, TOO_LARGE };

/* Tries the sizes from `first` on that were not given. Returns how the least valid ones suit the files. */
static int search(int first) {
  if (first == SIZES) {
    int fits = 1;
    for (int i = 0; i < ARGUMENTS; ++i) {
      size_t bytes;
      if (@N@_shape(model, sizes, i, NULL, &bytes, &error)) return INVALID;
      if (bytes > lengths[i]) return TOO_LARGE;
      fits &= bytes == lengths[i];
    }
    if (fits && solutions++ == 0) memcpy(solution, sizes, sizeof sizes);
    return POSSIBLE;
  }
  if (is_given[first]) return search(first + 1);
  int outcome = INVALID;
  for (sizes[first] = bounds[first].least; sizes[first] <= bounds[first].most && solutions < 2; ++sizes[first]) {
    const int own = search(first + 1);
    if (outcome == INVALID) outcome = own;
    if (own == TOO_LARGE) break;
  }
  return outcome;
}

static void find_sizes(void) {
  const int outcome = search(0);
  if (solutions > 1) quit("sizes", "several fit the lengths of these files; give them, as in @FIRST_SIZE@=1");
  if (solutions == 0 && outcome == INVALID) quit("sizes", error.message);
  if (solutions == 0) quit("arguments", "the files' lengths fit no sizes of the types in @N@.h");
  memcpy(sizes, solution, sizeof sizes);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void call(void) {
  if (@N@_call_list(model, sizes, arrays, arrays + ARGUMENTS, &error)) quit("call", error.message);
}

static void time_calls(int count) {
  double *times = allocate(NULL, (size_t)count * sizeof *times);
  for (int i = 0; i < count; ++i) {
    const double start = seconds();
    call();
    times[i] = seconds() - start;
  }
  qsort(times, (size_t)count, sizeof *times, compare);
  printf("median: %.3f us\n", 1e6 * times[count / 2]);
  free(times);
}

static int number(const char *text) {
  char *end = NULL;
  const long value = text ? strtol(text, &end, 10) : -1;
  if (value < 0 || value > INT32_MAX || end == text || *end) usage();
  return (int)value;
}

static void take_size(const char *word) {
  for (int i = 0; i < SIZES; ++i) {
    const size_t length = strlen(bounds[i].name);
    if (strncmp(word, bounds[i].name, length) != 0 || word[length] != '=') continue;
    sizes[i] = number(word + length + 1);
    is_given[i] = 1;
    return;
  }
  usage();
}

int main(int count, char **words) {
  @N@_options options = {0};
  int repeats = 0;
  int next = 1;
  for (; next < count - ARRAYS; ++next) {
    if (strcmp(words[next], "--threads") == 0) options.threads = number(words[++next]);
    else if (strcmp(words[next], "--repeat") == 0) repeats = number(words[++next]);
    else take_size(words[next]);
  }
  if (next != count - ARRAYS || (count > 1 && strcmp(words[1], "--help") == 0)) usage();
  char **paths = words + next;

  options.weights_path = "@N@.weights";
  if (@N@_create(&options, &model, &error)) quit("create", error.message);
  for (int i = 0; i < ARGUMENTS; ++i) read_argument(i, paths[i]);
  find_sizes();
  for (int i = ARGUMENTS; i < ARRAYS; ++i) {
    if (@N@_shape(model, sizes, i, NULL, &lengths[i], &error)) quit(names[i], error.message);
    arrays[i] = allocate(NULL, lengths[i]);
  }
  call();
  for (int i = ARGUMENTS; i < ARRAYS; ++i) write_result(i, paths[i]);
  if (repeats > 0) time_calls(repeats);

  for (int i = 0; i < ARRAYS; ++i) free(arrays[i]);
  @N@_destroy(model);
  return 0;
}
)C";

}  // namespace

std::string write_example(const Described& library) {
  std::string bounds;
  std::string first_size;
  for (const embedded::SizeRange& size : library.interface.sizes) {
    if (!size.varies()) continue;
    if (first_size.empty()) first_size = as_plain_text(size.name);
    bounds += cat("{\"", as_plain_text(size.name), "\", ", size.least, ", ", size.most, "}, ");
  }
  std::string names;
  for (const auto* arrays : {&library.interface.arguments, &library.interface.results}) {
    for (const embedded::Argument& array : *arrays) names += cat('"', as_plain_text(array.name), "\", ");
  }
  return fill_in(kExample, {{"MARK", std::string(kMark)},
                            {"N", library.name},
                            {"BOUNDS", bounds},
                            {"NAMES", names},
                            {"FIRST_SIZE", first_size}});
}

}  // namespace ferrule::emit
