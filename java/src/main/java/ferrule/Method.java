package ferrule;

import java.util.Arrays;
import java.util.List;
import java.util.Map;

/** A function of a model, usable until that is closed. */
public final class Method {
  private final Model model;
  private final int position;
  private final Signature signature;

  Method(Model model, int position, Signature signature) {
    this.model = model;
    this.position = position;
    this.signature = signature;
  }

  public Signature signature() {
    return signature;
  }

  /**
   * Compiles on first meeting a shape. The arguments are converted by {@link Value#from(Object)}, and stay
   * the caller's. The caller closes the result.
   */
  public Value call(Object... arguments) {
    return callWithKeywords(Arrays.asList(arguments), Map.of());
  }

  /** As {@link #call}, with some arguments given by name. */
  public Value callWithKeywords(List<?> arguments, Map<String, ?> keywords) {
    Object[] pairs = keywords.entrySet().stream().map(e -> Value.tuple(e.getKey(), e.getValue())).toArray();
    return model.request(Native.Request.CALL, position, Value.tuple(arguments.toArray()), Value.tuple(pairs));
  }

  @Override
  public String toString() {
    return signature.toString();
  }
}
