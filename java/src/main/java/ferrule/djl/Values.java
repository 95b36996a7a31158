package ferrule.djl;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ferrule.Value;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Lets a translator pass and receive any {@link Value}, with the default batchifier or with none. */
public final class Values {
  private Values() {}

  /**
   * One array for each argument of a model. An argument is an NDArray, or whatever {@link Value#from(Object)}
   * takes; it stays the caller's, and its memory is shared.
   */
  public static NDList toNDList(NDManager manager, Object... arguments) {
    NDList arrays = new NDList(arguments.length);
    for (Object argument : arguments) {
      arrays.add(
          argument instanceof NDArray array ? array : FerruleArray.of(manager, Value.from(argument).share()));
    }
    return arrays;
  }

  /** What a model returned. It outlives the arrays, and the caller closes it. */
  public static Value fromNDList(NDList result) {
    List<FerruleArray> arrays = result.stream().map(a -> FerruleArray.from(a.getManager(), a)).toList();
    List<Value> items = arrays.stream().map(FerruleArray::value).toList();
    Value.Kind container = arrays.isEmpty() ? null : arrays.get(0).container;
    if (container == Value.Kind.DICT) {
      Map<String, Value> entries = new LinkedHashMap<>();
      arrays.forEach(array -> entries.put(array.getName(), items.get(entries.size())));
      return Value.from(entries);
    }
    if (container == Value.Kind.LIST) {
      return Value.from(items);
    }
    return container == null && items.size() == 1 ? items.get(0) : Value.tuple(items.toArray());
  }
}
