package ferrule;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** What the tests of the API and of the DJL engine share. */
public final class Fixtures {
  public static final int THREADS = 16;

  /** A call of a method of values.pt. */
  public record Case(String method, Value argument, Value expected) {}

  /** Makes a number of calls. */
  public interface Calls {
    void make(int count) throws Exception;
  }

  private Fixtures() {}

  /** A file that make_models.py wrote. */
  public static Path file(String name) {
    return Path.of(System.getProperty("ferrule.models"), name);
  }

  /** StableHLO that doubles a float32[b,1024]. */
  public static Path doubler(Path folder, int batch) throws IOException {
    String text = """
        func.func @main(%x: TYPE) -> TYPE {
          %y = stablehlo.add %x, %x : TYPE
          return %y : TYPE
        }""";
    return Files.writeString(
        folder.resolve("double.mlir"), text.replace("TYPE", "tensor<" + batch + "x1024xf32>"));
  }

  public static Tensor vector(float... elements) {
    return Tensor.of(elements, elements.length);
  }

  public static List<Case> cases() {
    Value noStrings = Value.from(List.of(), "List[str]");
    Value noFloats = Value.from(List.of(), "List[float]");
    Value noCounts = Value.from(Map.of(), "Dict[str, int]");
    return List.of(new Case("strings", noStrings, noStrings),
        new Case("strings", Value.list(), noStrings),
        new Case("strings", Value.list("", "a\0b", "é中😀"), Value.list("!", "a\0b!", "é中😀!")),
        new Case("floats", noFloats, noFloats),
        new Case("floats", Value.list(), noFloats),
        new Case("floats", Value.list(0.25, -0.0), Value.list(0.5, -0.0)),
        new Case("empty_tuple", Value.tuple(), Value.tuple()),
        new Case("optional", Value.none(), Value.none()),
        new Case("optional", Value.of(Long.MAX_VALUE - 1), Value.of(Long.MAX_VALUE)),
        new Case("counts", noCounts, noCounts),
        new Case("counts", Value.from(Map.of()), noCounts),
        new Case("counts", Value.from(Map.of("😀", 1)), Value.from(Map.of("😀", 2))),
        new Case("dict_of_tuples",
            Value.from(Map.of("a", Value.tuple(vector(1, 2), 3))),
            Value.from(Map.of("a", Value.tuple(3, vector(3, 6))))),
        new Case("tuple_of_dict",
            Value.tuple(Map.of("a", vector(1, 2))),
            Value.tuple(Map.of("a", vector(-1, -2)))),
        new Case(
            "tuple_of_dict", Value.tuple(Map.of()), Value.tuple(Value.from(Map.of(), "Dict[str, Tensor]"))));
  }

  public static void inParallel(Callable<Void> work) throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(THREADS);
    try {
      for (Future<Void> done : pool.invokeAll(Collections.nCopies(THREADS, work))) {
        done.get();
      }
    } finally {
      pool.shutdown();
    }
  }

  /**
   * Has 16 threads make 100,000 calls, after enough others to warm up both compilers. Keeping one tensor of
   * 4 kB from each would take 400 MB.
   */
  public static void assertFlatMemory(Calls calls) throws Exception {
    inParallel(repeated(calls, 40_000));
    long before = residentKilobytes();
    inParallel(repeated(calls, 100_000));
    long growth = residentKilobytes() - before;
    System.out.println("100,000 calls changed the resident memory by " + growth + " kB");
    assertTrue(growth < 20_000, "native memory grew by " + growth + " kB");
  }

  private static Callable<Void> repeated(Calls calls, int total) {
    return () -> {
      calls.make(total / THREADS);
      return null;
    };
  }

  static long residentKilobytes() throws IOException {
    for (String line : Files.readAllLines(Path.of("/proc/self/status"))) {
      if (line.startsWith("RssAnon:")) {
        return Long.parseLong(line.replaceAll("\\D", ""));
      }
    }
    throw new IOException("the kernel does not report RssAnon");
  }
}
