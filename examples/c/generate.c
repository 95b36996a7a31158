/* Generates token ids greedily, with a language model whose cache is in its instance:
 *
 *   generate WEIGHTS COUNT PROMPT_ID...
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "language.h"

static language_instance* model;
static language_error error;

static void check(int code) {
  if (code == 0) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

/* Puts the tokens in the cache, and returns the likeliest next one. The model's one size is their count. */
static int64_t feed(const int64_t* tokens, const int64_t* positions, int64_t count) {
  static float logits[language_elements_out];
  check(language_call(model, &count, tokens, positions, logits, &error));
  int64_t best = 0;
  for (int64_t i = 1; i < language_elements_out; ++i) {
    if (logits[i] > logits[best]) best = i;
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: generate WEIGHTS COUNT PROMPT_ID...\n");
    return 2;
  }
  const language_options options = {.weights_path = argv[1], .threads = (int)sysconf(_SC_NPROCESSORS_ONLN)};
  check(language_create(&options, &model, &error));

  int count = argc - 3;
  int64_t tokens[count];
  int64_t positions[count];
  for (int i = 0; i < count; ++i) {
    tokens[i] = atoll(argv[3 + i]);
    positions[i] = i;
  }
  for (int left = atoi(argv[2]); left > 0; --left) {
    tokens[0] = feed(tokens, positions, count);
    positions[0] = positions[count - 1] + 1;
    count = 1;
    printf("%lld%c", (long long)tokens[0], left > 1 ? ' ' : '\n');
    fflush(stdout);
  }
  language_destroy(model);
  return 0;
}
