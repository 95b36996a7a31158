package ferrule;

import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * An exported model. Any number of threads may call one at once.
 *
 * <pre>{@code
 * try (Model model = Model.load("resnet18.pt2");
 *     Tensor images = Tensor.of(pixels, 1, 3, 224, 224);
 *     Value result = model.call(images)) {
 *   float[] logits = result.asTensor().toFloatArray();
 * }
 * }</pre>
 */
public final class Model implements AutoCloseable {
  private final long address;
  private final Handle handle;
  private final AtomicBoolean closed = new AtomicBoolean();
  private final String format;
  private final boolean needsLibtorch;
  private final List<Method> methods;
  private final Method main;

  private Model(long address) {
    this.address = address;
    handle = new Handle(() -> Native.freeModel(address));
    Value description = request(Native.Request.DESCRIBE);
    format = description.get(0).asString();
    needsLibtorch = description.get(1).asBoolean();
    List<Value> signatures = description.get(3).items();
    methods = IntStream.range(0, signatures.size())
                  .mapToObj(position -> new Method(this, position, new Signature(signatures.get(position))))
                  .toList();
    main = methods.get((int) description.get(2).asLong());
  }

  public static Model load(String path) {
    return load(Path.of(path));
  }

  /**
   * Opens a jax.export artifact, a .pt2 or .pt file, StableHLO or a .ferrule package, told apart by content.
   *
   * @throws FerruleException where the file is missing, damaged or not a model
   */
  public static Model load(Path path) {
    return load(path, Map.of());
  }

  /**
   * The options are those of docs/models.md: plugin and device (String), trusted (Boolean), max_bytes (Long),
   * fallback_ops and fallback_modules (List of String), min_block_size (Long), require_full_compilation and
   * dry_run (Boolean).
   */
  public static Model load(Path path, Map<String, ?> options) {
    return new Model(Native.request(Native.Request.LOAD, path.toFile().getPath(), options).asLong());
  }

  /** {@link Method#call} of the main method: "forward" or "main" if there is one, otherwise the first. */
  public Value call(Object... arguments) {
    return main.call(arguments);
  }

  /** {@link Method#callWithKeywords} of the main method. */
  public Value callWithKeywords(List<?> arguments, Map<String, ?> keywords) {
    return main.callWithKeywords(arguments, keywords);
  }

  /** Of the main method. */
  public Signature signature() {
    return main.signature();
  }

  public List<Method> methods() {
    return methods;
  }

  public Method method(String name) {
    Objects.requireNonNull(name, "name");
    List<String> names = methods.stream().map(method -> method.signature().name()).toList();
    if (!names.contains(name)) {
      String message = "the model has no method " + name + "; it has " + String.join(", ", names);
      throw new FerruleException(FerruleException.Code.NOT_FOUND, message);
    }
    return methods.get(names.indexOf(name));
  }

  /** For example "torch.export". */
  public String format() {
    return format;
  }

  /** Whether some operator falls back to PyTorch. */
  public boolean needsLibtorch() {
    return needsLibtorch;
  }

  /** Where the model's operators run, and why, as text. */
  public String report() {
    return request(Native.Request.REPORT).get(3).asString();
  }

  /** Makes the buffers that calls change, such as a cache, what they were when the model was loaded. */
  public void resetState() {
    request(Native.Request.RESET);
  }

  /**
   * A model that shares the weights and the compiled code, and has a copy of the state as it is now. Each is
   * closed by itself.
   */
  public Model fork() {
    return new Model(request(Native.Request.FORK).asLong());
  }

  /** Writes a .ferrule package, atomically. */
  public void save(Path path) {
    request(Native.Request.SAVE, path.toFile().getPath());
  }

  /** Returns at once. The model is freed when the calls that are under way have ended. */
  @Override
  public void close() {
    if (!closed.getAndSet(true)) {
      handle.release();
    }
  }

  @Override
  public String toString() {
    return main.toString();
  }

  Value request(Native.Request request, Object... items) {
    if (closed.get() || !handle.retain()) {
      throw new IllegalStateException("the model is closed");
    }
    try {
      return Native.request(request, Stream.concat(Stream.of(address), Stream.of(items)).toArray());
    } finally {
      handle.release();
    }
  }
}
