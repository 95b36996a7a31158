package ferrule.djl;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ferrule.Value;
import java.nio.ByteBuffer;
import java.util.List;

/** Carries any value through DJL as a scalar of unknown type, or a batch of values as a vector. */
final class ValueArray extends FerruleArray {
  private final List<Value> values;

  /** Takes over the values, of which there is one unless they are a batch. */
  ValueArray(NDManager manager, List<Value> values, boolean isBatch) {
    super(manager, isBatch ? new Shape(values.size()) : new Shape(), DataType.UNKNOWN);
    this.values = values;
    this.isBatch = isBatch;
  }

  @Override
  boolean isUniform() {
    return !isBatch || Batches.areAlike(values);
  }

  @Override
  Value value() {
    if (!isUniform()) {
      throw new IllegalStateException("the values of this batch are not alike; split it first");
    }
    return isBatch ? Batches.stack(values) : values.get(0).share();
  }

  @Override
  FerruleArray rows(long from, long to) {
    List<Value> part = values.subList((int) from, (int) to).stream().map(Value::share).toList();
    return derived(new ValueArray(manager, part, true));
  }

  @Override
  public NDArray squeeze(int[] axes) {
    if (values.size() != 1) {
      throw new IllegalArgumentException("a batch of " + values.size() + " values cannot be squeezed");
    }
    return derived(of(manager, values.get(0).share()));
  }

  @Override
  public ByteBuffer toByteBuffer(boolean tryDirect) {
    throw new UnsupportedOperationException(this + " is not an array; read it with ferrule.djl.Values");
  }

  @Override
  public void intern(NDArray replaced) {
    throw new UnsupportedOperationException("a value cannot be changed");
  }

  @Override
  public String toString() {
    return (isBatch ? values : values.get(0)).toString();
  }

  @Override
  public void close() {
    values.forEach(Value::close);
    super.close();
  }
}
