package ferrule.djl;

import static ferrule.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ai.djl.MalformedModelException;
import ai.djl.ModelException;
import ai.djl.engine.Engine;
import ai.djl.inference.Predictor;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.repository.zoo.Criteria;
import ai.djl.repository.zoo.ZooModel;
import ai.djl.translate.Batchifier;
import ai.djl.translate.TranslateException;
import ai.djl.translate.Translator;
import ai.djl.translate.TranslatorContext;
import ferrule.Fixtures;
import ferrule.Tensor;
import ferrule.Value;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class EngineTest {
  /** From a tuple of arguments to the result. */
  record AnyValue(Batchifier getBatchifier) implements Translator<Value, Value> {
    @Override
    public NDList processInput(TranslatorContext context, Value arguments) {
      return Values.toNDList(context.getNDManager(), arguments.items().toArray());
    }

    @Override
    public Value processOutput(TranslatorContext context, NDList result) {
      return Values.fromNDList(result);
    }
  }

  /** Embeds the sentence at a position of the files of tokens. It knows nothing of Ferrule. */
  record Embedder(List<String> ids, List<String> masks) implements Translator<Integer, float[]> {
    @Override
    public NDList processInput(TranslatorContext context, Integer sentence) {
      return new NDList(array(context, ids.get(sentence)), array(context, masks.get(sentence)));
    }

    @Override
    public float[] processOutput(TranslatorContext context, NDList result) {
      return result.singletonOrThrow().toFloatArray();
    }

    private static NDArray array(TranslatorContext context, String line) {
      return context.getNDManager().create(
          Arrays.stream(line.split(" ")).mapToLong(Long::parseLong).toArray());
    }
  }

  @TempDir Path folder;

  private static ZooModel<Value, Value> load(Path path, String method, Batchifier batchifier)
      throws IOException, ModelException {
    return Criteria.builder()
        .setTypes(Value.class, Value.class)
        .optModelPath(path)
        .optEngine("Ferrule")
        .optOption("method", method)
        .optTranslator(new AnyValue(batchifier))
        .build()
        .loadModel();
  }

  private static List<Value> predict(String method, Batchifier batchifier, Value... batch) throws Exception {
    try (ZooModel<Value, Value> model = load(Fixtures.file("values.pt"), method, batchifier);
        Predictor<Value, Value> predictor = model.newPredictor()) {
      return predictor.batchPredict(List.of(batch));
    }
  }

  @Test
  void noOtherEngineHelps() {
    assertEquals("Ferrule", Engine.getInstance().getEngineName());
    assertNull(Engine.getInstance().getAlternativeEngine());
  }

  @ParameterizedTest
  @MethodSource("ferrule.Fixtures#cases")
  void aTranslatorPassesAndReceivesAnyValue(Fixtures.Case example) throws Exception {
    Value arguments = Value.tuple(example.argument());
    for (Batchifier batchifier : Arrays.asList(Batchifier.STACK, null)) {
      List<Value> results = predict(example.method(), batchifier, arguments, arguments);
      assertEquals(List.of(example.expected(), example.expected()), results);
      assertEquals(example.expected().type(), results.get(1).type());
    }
  }

  @Test
  void tensorsInsideValuesAreBatched() throws Exception {
    Value a = Value.tuple(Value.tuple(Map.of("k", vector(1, 2))));
    Value b = Value.tuple(Value.tuple(Map.of("k", vector(3, 4))));
    List<Value> expected =
        List.of(Value.tuple(Map.of("k", vector(-1, -2))), Value.tuple(Map.of("k", vector(-3, -4))));
    assertEquals(expected, predict("tuple_of_dict", Batchifier.STACK, a, b));
  }

  @Test
  void inputsThatDifferOtherwiseAreRunInTurn() throws Exception {
    Value a = Value.tuple(vector(1), 2.0, Value.none());
    Value b = Value.tuple(vector(1), 3.0, vector(10));
    assertEquals(
        List.of(Value.of(vector(2)), Value.of(vector(13))), predict("forward", Batchifier.STACK, a, b));
    List<Value> strings =
        predict("strings", Batchifier.STACK, Value.tuple(Value.list("a")), Value.tuple(Value.list()));
    assertEquals(List.of(Value.list("a!"), Value.list()), strings);
  }

  @Test
  void aMethodWithoutParametersRuns() throws Exception {
    assertEquals(List.of(Value.of(42)), predict("answer", null, Value.tuple()));
  }

  @Test
  void namesSelectParametersAndLabelResults() throws Exception {
    Criteria<NDList, NDList> criteria = Criteria.builder()
                                            .setTypes(NDList.class, NDList.class)
                                            .optModelPath(Fixtures.file(""))
                                            .optModelName("values")
                                            .optOption("method", "named")
                                            .build();
    try (ZooModel<NDList, NDList> model = criteria.loadModel();
        Predictor<NDList, NDList> predictor = model.newPredictor()) {
      NDArray y = model.getNDManager().create(new float[] {1});
      y.setName("y");
      NDList result = predictor.predict(new NDList(y, model.getNDManager().create(new float[] {5})));
      assertEquals(4, result.get("difference").getFloat(0));
      assertEquals("{\"sum\": float32[1], \"difference\": float32[1]}", Values.fromNDList(result).toString());
    }
  }

  @Test
  void arraysAreReshapedIndexedAndReplaced() {
    try (NDManager manager = NDManager.newBaseManager(); NDManager other = manager.newSubManager()) {
      NDArray array = manager.create(new int[][] {{1, 2, 3}, {4, 5, 6}});
      assertEquals(new Shape(3, 1, 2), array.reshape(-1, 2).expandDims(-2).getShape());
      assertArrayEquals(new int[] {4, 5, 6}, array.get(-1).toIntArray());
      assertEquals(2, array.expandDims(0).squeeze().getInt(0, 1));
      NDArray copy = array.duplicate();
      array.set(new int[6]);
      assertArrayEquals(new int[6], array.flatten().toIntArray());
      copy.attach(other);
      assertEquals(6, copy.getInt(1, 2));
      assertThrows(UnsupportedOperationException.class, () -> copy.add(1));
      copy.close();
      assertThrows(IllegalStateException.class, copy::toIntArray);
    }
  }

  @Test
  void errorsArriveAsDjlsOwn() throws Exception {
    Path junk = Files.writeString(folder.resolve("junk.pt2"), "junk");
    assertThrows(MalformedModelException.class, () -> load(junk, "main", null));
    String message =
        assertThrows(TranslateException.class, () -> predict("strings", null, Value.tuple(1))).getMessage();
    assertTrue(message.contains("x: expected List[str], got int"), message);
  }

  @Test
  void miniLmGivesPythonsEmbeddings() throws Exception {
    Embedder embedder = new Embedder(lines("minilm-ids.txt"), lines("minilm-mask.txt"));
    Criteria<Integer, float[]> criteria = Criteria.builder()
                                              .setTypes(Integer.class, float[].class)
                                              .optModelPath(Fixtures.file("minilm.pt2"))
                                              .optEngine("Ferrule")
                                              .optOption("require_full_compilation", "true")
                                              .optTranslator(embedder)
                                              .build();
    try (ZooModel<Integer, float[]> model = criteria.loadModel();
        Predictor<Integer, float[]> predictor = model.newPredictor()) {
      assertEquals(new Shape(-1, 64), model.describeInput().get("input_ids"));
      List<float[]> batch = predictor.batchPredict(List.of(0, 1, 2));
      for (int sentence = 0; sentence < 3; sentence++) {
        String[] numbers = lines("minilm-embeddings.txt").get(sentence).split(" ");
        float[] expected = new float[384];
        for (int i = 0; i < expected.length; i++) {
          expected[i] = Float.parseFloat(numbers[i]);
        }
        assertArrayEquals(expected, batch.get(sentence), 1e-5f);
        assertArrayEquals(expected, predictor.predict(sentence), 1e-5f);
      }
    }
  }

  @Test
  void sixteenPredictorsCallWithFlatMemory() throws Exception {
    try (ZooModel<Value, Value> model = load(Fixtures.doubler(folder, 1), "main", Batchifier.STACK)) {
      Fixtures.assertFlatMemory(count -> {
        float[] data = new float[1024];
        try (Predictor<Value, Value> predictor = model.newPredictor()) {
          for (int i = 0; i < count; i++) {
            data[7] = i;
            try (Value arguments = Value.tuple(Tensor.of(data, 1024));
                Value result = predictor.predict(arguments)) {
              assertEquals(2 * i, result.asTensor().toFloatArray()[7]);
            }
          }
        }
      });
    }
  }

  private static List<String> lines(String name) throws IOException {
    return Files.readAllLines(Fixtures.file(name));
  }
}
