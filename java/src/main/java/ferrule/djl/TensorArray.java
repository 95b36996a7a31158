package ferrule.djl;

import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.index.dim.NDIndexElement;
import ai.djl.ndarray.index.dim.NDIndexFixed;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ferrule.DType;
import ferrule.Tensor;
import ferrule.Value;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;

/** A tensor. It can be reshaped, and indexed by leading positions; the results share its memory. */
final class TensorArray extends FerruleArray {
  // Complex numbers are absent because DJL takes them for half as wide as they are.
  private static final Map<DType, DataType> TYPES = Map.ofEntries(Map.entry(DType.BOOL, DataType.BOOLEAN),
      Map.entry(DType.INT8, DataType.INT8), Map.entry(DType.INT16, DataType.INT16),
      Map.entry(DType.INT32, DataType.INT32), Map.entry(DType.INT64, DataType.INT64),
      Map.entry(DType.UINT8, DataType.UINT8), Map.entry(DType.UINT16, DataType.UINT16),
      Map.entry(DType.UINT32, DataType.UINT32), Map.entry(DType.UINT64, DataType.UINT64),
      Map.entry(DType.BFLOAT16, DataType.BFLOAT16), Map.entry(DType.FLOAT16, DataType.FLOAT16),
      Map.entry(DType.FLOAT32, DataType.FLOAT32), Map.entry(DType.FLOAT64, DataType.FLOAT64));

  private Tensor tensor;

  /** Takes over {@code tensor}. */
  TensorArray(NDManager manager, Tensor tensor) {
    super(manager, new Shape(tensor.shape()), TYPES.get(tensor.dtype()));
    this.tensor = tensor;
  }

  static boolean canHold(Value value) {
    return value.kind() == Value.Kind.TENSOR && TYPES.containsKey(value.asTensor().dtype());
  }

  static DType dtype(DataType type) {
    for (var entry : TYPES.entrySet()) {
      if (entry.getValue() == type) {
        return entry.getKey();
      }
    }
    throw new IllegalArgumentException("Ferrule has no arrays of " + type + "; see ferrule.djl.Values");
  }

  static Tensor copy(Buffer data, Shape shape, DataType type) {
    DType dtype = dtype(type);
    Buffer source = data.duplicate();
    BaseNDManager.validateBuffer(source, type, Math.toIntExact(shape.size()));
    if (source instanceof ByteBuffer bytes) {
      return Tensor.of(dtype, bytes, shape.getShape());
    }
    int width = DataType.fromBuffer(source).getNumOfBytes();
    ByteBuffer bytes = ByteBuffer.allocate(Math.multiplyExact(source.remaining(), width));
    BaseNDManager.copyBuffer(source, bytes.order(ByteOrder.nativeOrder()));
    return Tensor.of(dtype, bytes, shape.getShape());
  }

  @Override
  Value value() {
    return Value.of(tensor).share();
  }

  @Override
  FerruleArray rows(long from, long to) {
    return derived(new TensorArray(manager, tensor.slice(from, to)));
  }

  /** Always a copy, so that closing the array frees its memory at once. */
  @Override
  public ByteBuffer toByteBuffer(boolean tryDirect) {
    return ByteBuffer.wrap(tensor.toByteArray()).order(ByteOrder.nativeOrder());
  }

  @Override
  public NDArray reshape(Shape wanted) {
    long[] extents = wanted.getShape().clone();
    long known = Arrays.stream(extents).filter(extent -> extent != -1).reduce(1, Math::multiplyExact);
    int open = Arrays.stream(extents).boxed().toList().indexOf(-1L);
    if (open >= 0 && known > 0) {
      extents[open] = size() / known;
    }
    return derived(new TensorArray(manager, tensor.reshape(extents)));
  }

  @Override
  public NDArray flatten() {
    return reshape(size());
  }

  @Override
  public NDArray expandDims(int axis) {
    List<Long> extents = new ArrayList<>(Arrays.stream(tensor.shape()).boxed().toList());
    extents.add(axis < 0 ? axis + extents.size() + 1 : axis, 1L);
    return reshape(new Shape(extents));
  }

  @Override
  public NDArray squeeze(int[] axes) {
    long[] extents = tensor.shape();
    List<Integer> dropped = Arrays.stream(axes).mapToObj(a -> (int) position(a, extents.length)).toList();
    if (dropped.stream().anyMatch(axis -> extents[axis] != 1)) {
      throw new IllegalArgumentException(
          "the axes " + dropped + " of " + tensor + " are not all of extent 1");
    }
    IntStream kept = IntStream.range(0, extents.length).filter(axis -> !dropped.contains(axis));
    return reshape(kept.mapToLong(axis -> extents[axis]).toArray());
  }

  @Override
  public NDArray get(NDIndex index) {
    List<NDIndexElement> steps = index.getIndices();
    if (index.getEllipsisIndex() >= 0 || !steps.stream().allMatch(NDIndexFixed.class ::isInstance)) {
      return super.get(index);
    }
    long[] extents = tensor.shape();
    Objects.checkIndex(steps.size(), extents.length + 1);
    long row = 0;
    for (int axis = 0; axis < steps.size(); axis++) {
      row = row * extents[axis] + position(((NDIndexFixed) steps.get(axis)).getIndex(), extents[axis]);
    }
    Shape rest = shape.slice(steps.size());
    try (Tensor flat = tensor.reshape(tensor.size());
        Tensor part = flat.slice(row * rest.size(), (row + 1) * rest.size())) {
      return new TensorArray(manager, part.reshape(rest.getShape()));
    }
  }

  @Override
  public void intern(NDArray replaced) {
    Tensor old = tensor;
    try (NDArray ours = from(manager, replaced)) {
      tensor = ((FerruleArray) ours).value().asTensor();
    }
    shape = new Shape(tensor.shape());
    dataType = TYPES.get(tensor.dtype());
    old.close();
    replaced.close();
  }

  @Override
  public void close() {
    tensor.close();
    super.close();
  }

  /** A negative index counts from the end. */
  private static long position(long index, long extent) {
    return Objects.checkIndex(index < 0 ? index + extent : index, extent);
  }
}
