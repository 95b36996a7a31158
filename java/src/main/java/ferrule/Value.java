package ferrule;

import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Collectors;

/**
 * What models take and return: Python's plain values and tensors, nested freely. A value is immutable.
 *
 * <p>Closing a value closes every tensor in it, and a value without tensors needs no closing. Accessors
 * return the value's own parts; to keep one for longer, {@link #share} it. An accessor throws {@link
 * IllegalStateException} on a value of another kind.
 */
public final class Value implements AutoCloseable {
  /** In the order of the C++ library's kinds. */
  public enum Kind { NONE, BOOL, INT, FLOAT, STRING, TENSOR, TUPLE, LIST, DICT }

  private final Kind kind;
  // Of a list or dict; empty where the items tell it.
  private final String declaredType;
  // Null, a Boolean, Long, Double, String or Tensor, a list of values, or a map of values.
  private final Object data;
  private volatile boolean closed;

  Value(Kind kind, String declaredType, Object data) {
    this.kind = kind;
    this.declaredType = declaredType;
    this.data = data;
  }

  public static Value none() {
    return new Value(Kind.NONE, "", null);
  }

  public static Value of(boolean value) {
    return new Value(Kind.BOOL, "", value);
  }

  public static Value of(long value) {
    return new Value(Kind.INT, "", value);
  }

  public static Value of(double value) {
    return new Value(Kind.FLOAT, "", value);
  }

  public static Value of(String value) {
    return new Value(Kind.STRING, "", Objects.requireNonNull(value, "value"));
  }

  public static Value of(Tensor value) {
    return new Value(Kind.TENSOR, "", Objects.requireNonNull(value, "value"));
  }

  /** The items are converted by {@link #from(Object)}. */
  public static Value tuple(Object... items) {
    return new Value(Kind.TUPLE, "", converted(Arrays.asList(items)));
  }

  /** The items share one type. An empty list takes its type from the signature of the model that gets it. */
  public static Value list(Object... items) {
    return from(Arrays.asList(items));
  }

  /**
   * Converts a Boolean, Byte, Short, Integer, Long, Float, Double, String or Tensor; an Optional, which is
   * None when empty; or a List or Map of such. A Value stays as it is, and a Map keeps its order.
   *
   * @throws FerruleException for a list of mixed types, naming the index
   */
  public static Value from(Object object) {
    Objects.requireNonNull(object, "null is not a value; for None, use Value.none()");
    if (object instanceof Value value) {
      return value;
    } else if (object instanceof Tensor tensor) {
      return of(tensor);
    } else if (object instanceof String text) {
      return of(text);
    } else if (object instanceof Boolean flag) {
      return of(flag.booleanValue());
    } else if (object instanceof Double || object instanceof Float) {
      return of(((Number) object).doubleValue());
    } else if (object instanceof Long || object instanceof Integer || object instanceof Short
        || object instanceof Byte) {
      return of(((Number) object).longValue());
    } else if (object instanceof Optional<?> optional) {
      return optional.map(Value::from).orElseGet(Value::none);
    } else if (object instanceof List || object instanceof Map) {
      return from(object, "");
    }
    throw new IllegalArgumentException("a " + object.getClass().getTypeName() + " cannot be made a value");
  }

  /** A List or Map with a type in Python's notation, such as "List[Optional[int]]" or "Dict[str, Tensor]". */
  public static Value from(Object container, String type) {
    Objects.requireNonNull(type, "type");
    Value value;
    if (container instanceof List<?> list) {
      value = new Value(Kind.LIST, type, converted(list));
    } else if (container instanceof Map<?, ?> map) {
      Map<Value, Value> entries = new LinkedHashMap<>();
      for (var entry : map.entrySet()) {
        if (entries.put(from(entry.getKey()), from(entry.getValue())) != null) {
          throw new IllegalArgumentException("a dict has the key " + entry.getKey() + " twice");
        }
      }
      value = new Value(Kind.DICT, type, entries);
    } else {
      throw new IllegalArgumentException(
          "expected a List or Map, got a " + container.getClass().getTypeName());
    }
    // Asking for the type has the native library check the items.
    return new Value(value.kind, value.type(), value.data);
  }

  public Kind kind() {
    checkOpen();
    return kind;
  }

  /** For example "Dict[str, List[Tensor]]". What an empty list or dict without a type holds is "?". */
  public String type() {
    return Native.request(Native.Request.TYPE_OF, this).asString();
  }

  public boolean isNone() {
    return kind() == Kind.NONE;
  }

  public boolean asBoolean() {
    return (Boolean) data(Kind.BOOL);
  }

  public long asLong() {
    return (Long) data(Kind.INT);
  }

  /** Also of an int. */
  public double asDouble() {
    return kind == Kind.INT ? (double) asLong() : (Double) data(Kind.FLOAT);
  }

  public String asString() {
    return (String) data(Kind.STRING);
  }

  public Tensor asTensor() {
    return (Tensor) data(Kind.TENSOR);
  }

  /** The entries of a dict, in order. */
  public Map<Value, Value> asMap() {
    data(Kind.DICT);
    return Collections.unmodifiableMap(entries());
  }

  /** The items of a tuple, list or dict. */
  public List<Value> items() {
    return List.copyOf(checkedParts());
  }

  /** Of a tuple, list or dict. */
  public int size() {
    return checkedParts().size();
  }

  /** The item of a dict with this key, or of a tuple or list at this position. */
  public Value get(Object key) {
    if (kind != Kind.DICT) {
      return items().get(Math.toIntExact(from(key).asLong()));
    }
    Value item = asMap().get(from(key));
    if (item == null) {
      throw new IllegalArgumentException("a dict has no key " + from(key) + "; it has " + entries().keySet());
    }
    return item;
  }

  /** An equal value with the same memory, which is closed separately. */
  public Value share() {
    return switch (kind()) {
      case TENSOR -> of(asTensor().reshape(asTensor().shape()));
      case TUPLE, LIST ->
        new Value(kind, declaredType, List.copyOf(items().stream().map(Value::share).toList()));
      case DICT -> {
        Map<Value, Value> shared = new LinkedHashMap<>();
        entries().forEach((key, item) -> shared.put(key.share(), item.share()));
        yield new Value(kind, declaredType, shared);
      }
      default -> new Value(kind, "", data);
    };
  }

  @Override
  public void close() {
    closed = true;
    closeTensors();
  }

  /** Compares kinds and contents, in order, and tensors bit for bit. */
  @Override
  public boolean equals(Object other) {
    return other instanceof Value that && kind == that.kind && Objects.equals(inOrder(), that.inOrder());
  }

  @Override
  public int hashCode() {
    return Objects.hashCode(data);
  }

  /** Much as Python prints it, with a tensor as its type: <code>{"ids": int64[3,16], "mask": None}</code>. */
  @Override
  public String toString() {
    return switch (kind) {
      case NONE -> "None";
      case BOOL -> (Boolean) data ? "True" : "False";
      case INT, FLOAT, TENSOR -> data.toString();
      case STRING -> "\"" + data + "\"";
      case TUPLE -> joined("(", parts().size() == 1 ? ",)" : ")");
      case LIST -> joined("[", "]");
      case DICT ->
        entries()
            .entrySet()
            .stream()
            .map(entry -> entry.getKey() + ": " + entry.getValue())
            .collect(Collectors.joining(", ", "{", "}"));
    };
  }

  String declaredType() {
    return declaredType;
  }

  private static List<Value> converted(List<?> items) {
    return List.copyOf(items.stream().map(Value::from).toList());
  }

  private void checkOpen() {
    if (closed) {
      throw new IllegalStateException("the value is closed");
    }
  }

  private Object data(Kind expected) {
    if (kind() != expected) {
      throw new IllegalStateException("expected a value of kind " + expected + ", got " + this);
    }
    return data;
  }

  private Collection<Value> checkedParts() {
    if (kind().compareTo(Kind.TUPLE) < 0) {
      throw new IllegalStateException("expected a tuple, list or dict, got " + this);
    }
    return parts();
  }

  @SuppressWarnings("unchecked")
  private Collection<Value> parts() {
    return kind == Kind.DICT ? entries().values() : data instanceof List ? (List<Value>) data : List.of();
  }

  @SuppressWarnings("unchecked")
  private Map<Value, Value> entries() {
    return (Map<Value, Value>) data;
  }

  private Object inOrder() {
    return kind == Kind.DICT ? List.copyOf(entries().entrySet()) : data;
  }

  private void closeTensors() {
    if (data instanceof Tensor tensor) {
      tensor.close();
    }
    parts().forEach(Value::closeTensors);
  }

  private String joined(String open, String close) {
    return parts().stream().map(Value::toString).collect(Collectors.joining(", ", open, close));
  }
}
