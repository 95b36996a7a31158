package ferrule;

import java.util.List;
import java.util.Optional;

/** What a method takes and returns. */
public final class Signature {
  /** One parameter of a method. */
  public static final class Parameter {
    private final List<Value> fields;

    private Parameter(Value description) {
      fields = description.items();
    }

    public String name() {
      return fields.get(0).asString();
    }

    /** All that the model says of it, such as "int64[b,16]" or "List[str]". */
    public String type() {
      return fields.get(1).asString();
    }

    /** Of a tensor, where it is known. */
    public Optional<DType> dtype() {
      return optional(2).map(name -> DType.named(name.asString()));
    }

    /** Of a tensor, where its rank is known. An extent that varies is -1. */
    public Optional<long[]> shape() {
      return optional(3).map(shape -> shape.items().stream().mapToLong(Parameter::extent).toArray());
    }

    public boolean hasDefault() {
      return fields.get(4).asBoolean();
    }

    public boolean isKeywordOnly() {
      return fields.get(5).asBoolean();
    }

    @Override
    public String toString() {
      return name() + ": " + type();
    }

    private Optional<Value> optional(int field) {
      return Optional.of(fields.get(field)).filter(value -> !value.isNone());
    }

    private static long extent(Value extent) {
      return extent.kind() == Value.Kind.INT ? extent.asLong() : -1;
    }
  }

  private final String name;
  private final String text;
  private final List<Parameter> parameters;

  Signature(Value description) {
    name = description.get(0).asString();
    text = description.get(1).asString();
    parameters = description.get(2).items().stream().map(Parameter::new).toList();
  }

  public String name() {
    return name;
  }

  public List<Parameter> parameters() {
    return parameters;
  }

  /** For example {@code forward(x: float32[b,3], scale: float = 1.0) -> float32[b]}. */
  @Override
  public String toString() {
    return text;
  }
}
