package ferrule.djl;

import ferrule.Tensor;
import ferrule.Value;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/**
 * Stacks and splits values along the first axis of each tensor in them. Results are the caller's to close.
 */
final class Batches {
  private Batches() {}

  /** Whether the values differ only in the elements of their tensors. */
  static boolean areAlike(List<Value> values) {
    return values.stream().skip(1).allMatch(value -> areAlike(values.get(0), value));
  }

  private static boolean areAlike(Value a, Value b) {
    if (a.kind() == Value.Kind.TENSOR && b.kind() == Value.Kind.TENSOR) {
      Tensor x = a.asTensor();
      Tensor y = b.asTensor();
      return x.dtype() == y.dtype() && Arrays.equals(x.shape(), y.shape());
    }
    if (!haveOneLayout(a, b) || !isContainer(a)) {
      return a.equals(b);
    }
    List<Value> left = a.items();
    List<Value> right = b.items();
    return IntStream.range(0, left.size()).allMatch(i -> areAlike(left.get(i), right.get(i)));
  }

  /** Whether the values have one kind and, as containers, the same positions or keys. */
  static boolean haveOneLayout(Value a, Value b) {
    return a.kind() == b.kind() && (!isContainer(a) || a.size() == b.size() && keys(a).equals(keys(b)));
  }

  /** The values are alike. */
  static Value stack(List<Value> values) {
    Value first = values.get(0);
    if (first.kind() == Value.Kind.TENSOR) {
      return Value.of(Tensor.stack(values.stream().map(Value::asTensor).toList()));
    }
    if (!isContainer(first)) {
      return first.share();
    }
    List<List<Value>> items = values.stream().map(Value::items).toList();
    return rebuilt(first, i -> stack(items.stream().map(row -> row.get(i)).toList()));
  }

  /** One input's part of the result for a batch. Scalars, and all that is not a tensor, go to every input. */
  static Value row(Value batch, int row, int rows) {
    if (isContainer(batch)) {
      List<Value> items = batch.items();
      return rebuilt(batch, i -> row(items.get(i), row, rows));
    }
    if (batch.kind() != Value.Kind.TENSOR || batch.asTensor().shape().length == 0) {
      return batch.share();
    }
    long[] shape = batch.asTensor().shape();
    if (shape[0] != rows) {
      throw new IllegalArgumentException(
          "the result " + batch + " is not a batch of " + rows + "; use a NoBatchifyTranslator");
    }
    try (Tensor slice = batch.asTensor().slice(row, row + 1)) {
      return Value.of(slice.reshape(Arrays.copyOfRange(shape, 1, shape.length)));
    }
  }

  static boolean isContainer(Value value) {
    return value.kind().compareTo(Value.Kind.TUPLE) >= 0;
  }

  /** Empty for a tuple or list. */
  static List<Value> keys(Value container) {
    return container.kind() == Value.Kind.DICT ? List.copyOf(container.asMap().keySet()) : List.of();
  }

  /** A container with the type and keys of {@code like}. */
  private static Value rebuilt(Value like, IntFunction<Value> item) {
    List<Value> items = IntStream.range(0, like.size()).mapToObj(item).toList();
    if (like.kind() != Value.Kind.DICT) {
      return like.kind() == Value.Kind.LIST ? Value.from(items, like.type()) : Value.tuple(items.toArray());
    }
    Map<Value, Value> entries = new LinkedHashMap<>();
    keys(like).forEach(key -> entries.put(key, items.get(entries.size())));
    return Value.from(entries, like.type());
  }
}
