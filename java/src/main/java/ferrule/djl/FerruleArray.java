package ferrule.djl;

import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDArrayAdapter;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.internal.NDArrayEx;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ferrule.Tensor;
import ferrule.Value;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.stream.Stream;

/** An array of this engine, with what DJL's default batchifier needs: stack, split and squeeze. */
abstract class FerruleArray extends NDArrayAdapter {
  /** The kind of result whose items are this array and its neighbours. Null where it stands alone. */
  Value.Kind container;

  /** Whether the first axis counts the inputs of a batch. */
  boolean isBatch;

  FerruleArray(NDManager manager, Shape shape, DataType dataType) {
    super(manager, FerruleManager.alternativeOf(manager), shape, dataType, NDManager.nextUid());
    manager.attachInternal(uid, this);
  }

  /** Takes over {@code value}. */
  static FerruleArray of(NDManager manager, Value value) {
    return TensorArray.canHold(value) ? new TensorArray(manager, value.asTensor())
                                      : new ValueArray(manager, List.of(value), false);
  }

  /** Copies another engine's array. */
  static FerruleArray from(NDManager manager, NDArray array) {
    if (array instanceof FerruleArray ours) {
      return ours;
    }
    Tensor tensor = TensorArray.copy(array.toByteBuffer(), array.getShape(), array.getDataType());
    FerruleArray copy = new TensorArray(manager, tensor);
    copy.setName(array.getName());
    return copy;
  }

  /** The whole array, which the caller closes. */
  abstract Value value();

  /** A range of the first axis. */
  abstract FerruleArray rows(long from, long to);

  /** Whether {@link #value} exists: the inputs of a batch may differ in more than their tensors. */
  boolean isUniform() {
    return true;
  }

  /** Gives {@code part} this array's name and place. */
  final FerruleArray derived(FerruleArray part) {
    part.name = name;
    part.container = container;
    return part;
  }

  @Override
  public NDList split(long sections, int axis) {
    if (axis != 0) {
      return super.split(sections, axis);
    }
    if (sections <= 0 || size(0) % sections != 0) {
      throw new IllegalArgumentException(size(0) + " rows cannot be split into " + sections + " equal parts");
    }
    long step = size(0) / sections;
    NDList parts = new NDList();
    for (long i = 0; i < sections; i++) {
      parts.add(rows(i * step, (i + 1) * step));
    }
    return parts;
  }

  @Override
  public void attach(NDManager manager) {
    super.attach(manager);
    // DJL would make the array its own alternative, and arithmetic would then recurse for ever.
    alternativeManager = FerruleManager.alternativeOf(manager);
  }

  @Override
  public void detach() {
    manager.detachInternal(uid);
    manager = FerruleManager.SYSTEM;
  }

  /** The interface has a hundred methods, and all but one are the alternative engine's. */
  @Override
  public NDArrayEx getNDArrayInternal() {
    Class<?>[] interfaces = {NDArrayEx.class};
    return (NDArrayEx) Proxy.newProxyInstance(NDArrayEx.class.getClassLoader(), interfaces, this::invoke);
  }

  private Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
    if (method.getName().equals("stack") && (arguments.length == 1 || arguments[1].equals(0))) {
      return stackWith((NDList) arguments[0]);
    }
    try {
      return method.invoke(super.getNDArrayInternal(), arguments);
    } catch (InvocationTargetException error) {
      throw error.getCause();
    }
  }

  private FerruleArray stackWith(NDList others) {
    List<Value> rows =
        Stream.concat(Stream.of(this), others.stream()).map(array -> from(manager, array).value()).toList();
    if (!rows.stream().allMatch(TensorArray::canHold)) {
      return new ValueArray(manager, rows, true);
    }
    try {
      FerruleArray batch =
          new TensorArray(manager, Tensor.stack(rows.stream().map(Value::asTensor).toList()));
      batch.isBatch = true;
      return batch;
    } catch (IllegalArgumentException error) {
      // The batchifier explains this kind.
      throw new EngineException(error.getMessage(), error);
    } finally {
      rows.forEach(Value::close);
    }
  }
}
