package ferrule;

import static ferrule.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class ModelTest {
  @AutoClose static final Model SCRIPT = Model.load(Fixtures.file("values.pt"));

  @TempDir Path folder;

  @ParameterizedTest
  @MethodSource("ferrule.Fixtures#cases")
  void aScriptedModuleTakesAndReturnsAnyValue(Fixtures.Case example) {
    try (Value result = SCRIPT.method(example.method()).call(example.argument())) {
      assertEquals(example.expected(), result);
      assertEquals(example.expected().type(), result.type());
    }
  }

  @Test
  void argumentsComeByPositionKeywordOrDefault() {
    assertEquals(vector(0, 4), SCRIPT.call(vector(-1, 2)).asTensor());
    assertEquals(vector(0, 6), SCRIPT.call(vector(-1, 2), 3.0, Value.none()).asTensor());
    Value result = SCRIPT.callWithKeywords(List.of(vector(-1, 2)), Map.of("bias", vector(1, 1)));
    assertEquals(vector(1, 5), result.asTensor());
  }

  @Test
  void aResultOutlivesTheArgumentThatItWas() {
    // So large that freeing it unmaps it.
    float[] data = new float[1 << 24];
    data[0] = 5;
    Tensor argument = Tensor.of(data, data.length);
    try (Value result = SCRIPT.method("same").call(argument)) {
      argument.close();
      assertEquals(vector(5), result.asTensor().slice(0, 1));
    }
  }

  @Test
  void aModelWritesToItsArgument() {
    Tensor x = vector(1, 2);
    assertTrue(SCRIPT.method("increment").call(x).isNone());
    assertEquals(vector(2, 3), x);
  }

  @Test
  void aModelDescribesAndSavesItself() throws IOException {
    Path saved = folder.resolve("saved.ferrule");
    try (Model model = Model.load(Fixtures.doubler(folder, 3))) {
      model.save(saved);
    }
    try (Model model = Model.load(saved)) {
      Signature.Parameter parameter = model.signature().parameters().get(0);
      assertEquals("float32[3,1024]", parameter.type());
      assertEquals(DType.FLOAT32, parameter.dtype().orElseThrow());
      assertArrayEquals(new long[] {3, 1024}, parameter.shape().orElseThrow());
      assertEquals("float32[3,1024]", model.call(Tensor.zeros(DType.FLOAT32, 3, 1024)).toString());
    }
  }

  @Test
  void errorsCarryTheirCodeAndMessage() throws IOException {
    FerruleException wrong =
        assertThrows(FerruleException.class, () -> SCRIPT.method("strings").call(List.of(1)));
    assertEquals(FerruleException.Code.INVALID_ARGUMENT, wrong.code());
    assertTrue(wrong.getMessage().contains("x[0]: expected str, got int"), wrong.getMessage());
    String own =
        assertThrows(FerruleException.class, () -> SCRIPT.method("complain").call("😀")).getMessage();
    assertTrue(own.contains("no 😀"), own);

    Path absent = folder.resolve("absent");
    assertEquals(FerruleException.Code.NOT_FOUND,
        assertThrows(FerruleException.class, () -> Model.load(absent)).code());
    Path cut = Files.write(
        folder.resolve("cut"), Arrays.copyOf(Files.readAllBytes(Fixtures.file("values.pt")), 999));
    assertThrows(FerruleException.class, () -> Model.load(cut));
    assertThrows(
        FerruleException.class, () -> Model.load(Fixtures.file("values.pt"), Map.of("trustd", true)));
    assertThrows(FerruleException.class, () -> SCRIPT.method("absent"));
  }

  @Test
  void nullThrows() {
    assertThrows(NullPointerException.class, () -> Model.load((Path) null));
    assertThrows(NullPointerException.class, () -> Model.load((String) null));
    assertThrows(NullPointerException.class, () -> Model.load(Fixtures.file("values.pt"), null));
    assertThrows(NullPointerException.class, () -> SCRIPT.call((Object[]) null));
    assertThrows(NullPointerException.class, () -> SCRIPT.call(vector(1), null));
    assertThrows(NullPointerException.class, () -> SCRIPT.callWithKeywords(List.of(), null));
    assertThrows(NullPointerException.class, () -> SCRIPT.method(null));
    assertThrows(NullPointerException.class, () -> SCRIPT.save(null));
  }

  @Test
  void whatIsClosedThrowsAndResultsLiveOn() throws IOException {
    Model model = Model.load(Fixtures.doubler(folder, 1));
    Method main = model.methods().get(0);
    Tensor zeros = Tensor.zeros(DType.FLOAT32, 1, 1024);
    Value result = main.call(zeros);
    model.close();
    model.close();
    assertThrows(IllegalStateException.class, () -> main.call(zeros));
    assertThrows(IllegalStateException.class, model::report);
    assertEquals(zeros, result.asTensor());
    zeros.close();
    assertThrows(IllegalStateException.class, () -> SCRIPT.call(zeros));
  }

  @Test
  void closingDuringOtherThreadsCallsLetsThemFinishOrThrow() throws Exception {
    Path path = Fixtures.doubler(folder, 64);
    float[] ones = new float[64 * 1024];
    Arrays.fill(ones, 1);
    for (int round = 0; round < 10; round++) {
      Model model = Model.load(path);
      Tensor x = Tensor.of(ones, 64, 1024);
      AutoCloseable victim = round % 2 == 0 ? model : x;
      AtomicInteger calls = new AtomicInteger();
      Fixtures.inParallel(() -> {
        assertThrows(IllegalStateException.class, () -> {
          while (true) {
            try (Value result = model.call(x)) {
              assertEquals(2, result.asTensor().toFloatArray()[ones.length - 1]);
            }
            if (calls.incrementAndGet() >= 100) {
              victim.close();
            }
          }
        });
        return null;
      });
      assertTrue(calls.get() >= 100);
    }
  }

  @Test
  void aThreadWithASmallStackLoadsCompilesAndCalls() throws Exception {
    Path path = Fixtures.doubler(folder, 64);
    float[] ones = new float[64 * 1024];
    Arrays.fill(ones, 1);
    FutureTask<float[]> task = new FutureTask<>(() -> {
      try (Model model = Model.load(path); Model script = Model.load(Fixtures.file("values.pt"));
          Value doubled = model.call(Tensor.of(ones, 64, 1024));
          Value scaled = script.call(vector(-1, 2))) {
        return new float[] {doubled.asTensor().toFloatArray()[0], scaled.asTensor().toFloatArray()[1]};
      }
    });
    new Thread(null, task, "small", 128 << 10).start();
    assertArrayEquals(new float[] {2, 4}, task.get());
  }

  @Test
  void sixteenThreadsCallWithFlatMemory() throws Exception {
    AtomicInteger seeds = new AtomicInteger();
    Fixtures.assertFlatMemory(count -> {
      float[] data = new float[1024];
      for (int i = 0; i < count; i++) {
        data[7] = seeds.incrementAndGet();
        try (Value argument = Value.from(Map.of("a", Value.tuple(Tensor.of(data, 1024), 2)));
            Value result = SCRIPT.method("dict_of_tuples").call(argument)) {
          assertEquals(2 * data[7], result.get("a").get(1).asTensor().toFloatArray()[7]);
        }
      }
    });
  }
}
