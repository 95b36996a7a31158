package ferrule;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class GenerationTest {
  private static long[] ids(String part) throws IOException {
    String text = Files.readString(Fixtures.file("language-" + part + ".txt"));
    return Arrays.stream(text.split(" ")).mapToLong(Long::parseLong).toArray();
  }

  /** Puts the tokens in the cache from this position on, and returns the likeliest next one. */
  private static long feed(Model model, int position, long... tokens) {
    long[] positions = LongStream.range(position, position + tokens.length).toArray();
    try (
        Value result = model.call(Tensor.of(tokens, 1, tokens.length), Tensor.of(positions, tokens.length))) {
      float[] logits = result.asTensor().toFloatArray();
      int best = 0;
      for (int i = 1; i < logits.length; i++) {
        best = logits[i] > logits[best] ? i : best;
      }
      return best;
    }
  }

  private static long[] generate(Model model, int position, long first, int count) {
    long[] tokens = new long[count];
    tokens[0] = first;
    for (int i = 1; i < count; i++) {
      tokens[i] = feed(model, position + i - 1, tokens[i - 1]);
    }
    return tokens;
  }

  @Test
  void aPackageGeneratesEagersTokensAndForksKeepTheirOwnCache() throws IOException {
    long[] prompt = ids("prompt");
    long[] expected = ids("expected");
    try (Model model = Model.load(Fixtures.file("language.ferrule"))) {
      assertFalse(model.needsLibtorch());
      long first = feed(model, 0, prompt);
      try (Model fork = model.fork()) {
        assertArrayEquals(expected, generate(model, prompt.length, first, expected.length));
        model.resetState();
        feed(model, 0, 7, 8, 9);
        assertArrayEquals(expected, generate(fork, prompt.length, first, expected.length));
      }
      model.resetState();
      assertEquals(first, feed(model, 0, prompt));
    }
  }
}
