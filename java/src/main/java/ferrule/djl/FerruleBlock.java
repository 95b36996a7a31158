package ferrule.djl;

import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractSymbolBlock;
import ai.djl.nn.ParameterList;
import ai.djl.training.ParameterStore;
import ai.djl.util.PairList;
import ferrule.FerruleException;
import ferrule.Method;
import ferrule.Signature;
import ferrule.Value;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;

/** Calls one method of a model. docs/java.md says how arrays map to arguments and results. */
final class FerruleBlock extends AbstractSymbolBlock {
  private final Method method;

  FerruleBlock(Method method) {
    this.method = method;
    inputNames = method.signature().parameters().stream().map(Signature.Parameter::name).toList();
  }

  @Override
  protected NDList forwardInternal(
      ParameterStore store, NDList inputs, boolean training, PairList<String, Object> params) {
    if (training) {
      throw new UnsupportedOperationException("the engine Ferrule does not train");
    }
    NDManager manager = inputs.isEmpty() ? store.getManager() : inputs.head().getManager();
    List<FerruleArray> arrays = inputs.stream().map(array -> FerruleArray.from(manager, array)).toList();
    int size = arrays.stream().filter(array -> array.isBatch).mapToInt(a -> (int) a.size(0)).max().orElse(0);
    List<Value> rows = new ArrayList<>();
    try {
      if (arrays.stream().allMatch(FerruleArray::isUniform)) {
        try (Value result = call(arrays)) {
          boolean isFlat = isFlat(result);
          List<Value> parts = isFlat ? result.items() : List.of(result);
          if (size == 0 || parts.stream().allMatch(part -> isBatchOf(part, size))) {
            IntFunction<FerruleArray> part = i -> FerruleArray.of(manager, parts.get(i).share());
            return isFlat ? spread(result, part) : new NDList(part.apply(0));
          }
          for (int row = 0; row < size; row++) {
            rows.add(Batches.row(result, row, size));
          }
        }
      } else {
        for (int row = 0; row < size; row++) {
          int from = row;
          try (Value result =
                   call(arrays.stream().map(a -> a.isBatch ? a.rows(from, from + 1) : a).toList())) {
            rows.add(Batches.row(result, 0, 1));
          }
        }
      }
      return columns(manager, rows);
    } finally {
      rows.forEach(Value::close);
    }
  }

  /** An array that bears the name of a parameter is given by keyword. */
  private Value call(List<FerruleArray> arrays) {
    List<Value> positional = new ArrayList<>();
    Map<String, Value> keywords = new LinkedHashMap<>();
    try {
      for (FerruleArray array : arrays) {
        String name = array.getName();
        if (name != null && inputNames.contains(name) && !keywords.containsKey(name)) {
          keywords.put(name, array.value());
        } else {
          positional.add(array.value());
        }
      }
      return method.callWithKeywords(positional, keywords);
    } catch (FerruleException error) {
      throw new EngineException(error.getMessage(), error);
    } finally {
      positional.forEach(Value::close);
      keywords.values().forEach(Value::close);
    }
  }

  private static boolean isBatchOf(Value value, int size) {
    long[] shape = TensorArray.canHold(value) ? value.asTensor().shape() : new long[0];
    return shape.length > 0 && shape[0] == size;
  }

  /** Whether DJL's translators expect an array for each item: of a tuple, list or dict of tensors alone. */
  private static boolean isFlat(Value value) {
    return Batches.isContainer(value) && value.size() > 0
        && value.items().stream().allMatch(TensorArray::canHold)
        && Batches.keys(value).stream().allMatch(key -> key.kind() == Value.Kind.STRING);
  }

  /** A batch for each part of the results, where they have the same parts, or else one of whole results. */
  private static NDList columns(NDManager manager, List<Value> rows) {
    Value first = rows.get(0);
    if (!rows.stream().allMatch(row -> isFlat(row) && Batches.haveOneLayout(first, row))) {
      return new NDList(new ValueArray(manager, rows.stream().map(Value::share).toList(), true));
    }
    List<List<Value>> items = rows.stream().map(Value::items).toList();
    return spread(
        first, i -> new ValueArray(manager, items.stream().map(row -> row.get(i).share()).toList(), true));
  }

  /** An array for each item of a flat result, marked so that the result can be put together again. */
  private static NDList spread(Value flat, IntFunction<FerruleArray> item) {
    List<Value> keys = Batches.keys(flat);
    NDList arrays = new NDList();
    for (int i = 0; i < flat.size(); i++) {
      FerruleArray array = item.apply(i);
      array.container = flat.kind();
      array.setName(keys.isEmpty() ? null : keys.get(i).asString());
      arrays.add(array);
    }
    return arrays;
  }

  /** The shape of what is not a tensor of known rank is null. */
  @Override
  public PairList<String, Shape> describeInput() {
    PairList<String, Shape> inputs = new PairList<>();
    for (Signature.Parameter parameter : method.signature().parameters()) {
      inputs.add(parameter.name(), parameter.shape().map(Shape::new).orElse(null));
    }
    return inputs;
  }

  @Override
  public ParameterList getDirectParameters() {
    return new ParameterList();
  }

  @Override
  public String toString() {
    return method.toString();
  }
}
