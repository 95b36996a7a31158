package ferrule;

import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * A dense, row-major array in native memory. Tensors may share memory, which is freed once all of them are
 * closed. The shape is always given in full, so a tensor made without one is a scalar.
 */
public final class Tensor implements AutoCloseable {
  private final DType dtype;
  private final long[] shape;
  private final long address;
  private final Handle memory;
  private volatile boolean closed;
  private LentBuffer lent;

  /** Takes over one use of {@code memory}. */
  Tensor(DType dtype, long[] shape, long address, Handle memory) {
    this.dtype = dtype;
    this.shape = shape;
    this.address = address;
    this.memory = memory;
  }

  public static Tensor zeros(DType dtype, long... shape) {
    long[] extents = shape.clone();
    long bytes = Math.multiplyExact(count(extents), dtype.bytes());
    Tensor block = Native.request(Native.Request.ALLOCATE, bytes).asTensor();
    return new Tensor(dtype, extents, block.address, block.memory);
  }

  public static Tensor of(float[] data, long... shape) {
    return filled(DType.FLOAT32, shape, data.length, bytes -> bytes.asFloatBuffer().put(data));
  }

  public static Tensor of(double[] data, long... shape) {
    return filled(DType.FLOAT64, shape, data.length, bytes -> bytes.asDoubleBuffer().put(data));
  }

  public static Tensor of(int[] data, long... shape) {
    return filled(DType.INT32, shape, data.length, bytes -> bytes.asIntBuffer().put(data));
  }

  public static Tensor of(long[] data, long... shape) {
    return filled(DType.INT64, shape, data.length, bytes -> bytes.asLongBuffer().put(data));
  }

  public static Tensor of(boolean[] data, long... shape) {
    return filled(DType.BOOL, shape, data.length, bytes -> {
      for (boolean element : data) {
        bytes.put((byte) (element ? 1 : 0));
      }
    });
  }

  /** Copies the remaining bytes of {@code data}, which are little-endian elements, and leaves it as it is. */
  public static Tensor of(DType dtype, ByteBuffer data, long... shape) {
    ByteBuffer source = data.slice();
    checkBytes(dtype, shape, source);
    return filled(dtype, shape, count(shape), bytes -> bytes.put(source));
  }

  /** Uses the remaining bytes of a writable direct buffer in place, and keeps it reachable. */
  public static Tensor wrap(DType dtype, ByteBuffer data, long... shape) {
    long[] extents = shape.clone();
    ByteBuffer source = data.slice();
    if (!source.isDirect() || source.isReadOnly()) {
      throw new IllegalArgumentException("only a writable direct buffer can be wrapped; Tensor.of copies");
    }
    checkBytes(dtype, extents, source);
    NativeLibrary.load();
    long address = Native.address(source);
    if (source.hasRemaining() && address % Math.min(dtype.bytes(), Long.BYTES) != 0) {
      throw new IllegalArgumentException("the buffer is not aligned for " + dtype);
    }
    return new Tensor(dtype, extents, address, new Handle(() -> Reference.reachabilityFence(source)));
  }

  /** Copies tensors of one dtype and shape into a new one, along a new first axis. */
  public static Tensor stack(List<Tensor> tensors) {
    List<Tensor> rows = List.copyOf(tensors);
    if (rows.isEmpty() || !rows.stream().allMatch(rows.get(0)::hasTypeOf)) {
      throw new IllegalArgumentException("expected tensors of one dtype and shape, got " + rows);
    }
    Tensor first = rows.get(0);
    long[] shape = new long[first.shape.length + 1];
    Arrays.setAll(shape, axis -> axis == 0 ? rows.size() : first.shape[axis - 1]);
    return filled(first.dtype, shape, count(shape), bytes -> rows.forEach(row -> row.with(bytes::put)));
  }

  public DType dtype() {
    return dtype;
  }

  public long[] shape() {
    return shape.clone();
  }

  /** The number of elements. */
  public long size() {
    return count(shape);
  }

  /** The same memory under another shape. */
  public Tensor reshape(long... shape) {
    long[] extents = shape.clone();
    checkCount(dtype, extents, size());
    return new Tensor(dtype, extents, address, retain());
  }

  /** The memory from {@code from} up to {@code to} along the first axis. */
  public Tensor slice(long from, long to) {
    if (shape.length == 0) {
      throw new IllegalArgumentException("a scalar cannot be sliced");
    }
    Objects.checkFromToIndex(from, to, shape[0]);
    long offset = from == 0 ? 0 : size() / shape[0] * from * dtype.bytes();
    long[] extents = shape();
    extents[0] = to - from;
    return new Tensor(dtype, extents, address + offset, retain());
  }

  /**
   * The tensor's own memory, as a writable little-endian direct buffer. It stays valid after the tensor is
   * closed: the memory is then freed when the buffer is collected.
   */
  public synchronized ByteBuffer buffer() {
    return with(bytes -> {
      if (lent == null) {
        lent = new LentBuffer(bytes, retain());
      }
      return lent.view();
    });
  }

  /** A copy of the elements' bytes, for any dtype. */
  public byte[] toByteArray() {
    byte[] data = new byte[byteCount()];
    with(bytes -> bytes.get(data));
    return data;
  }

  public float[] toFloatArray() {
    float[] data = new float[length(DType.FLOAT32)];
    with(bytes -> bytes.asFloatBuffer().get(data));
    return data;
  }

  public double[] toDoubleArray() {
    double[] data = new double[length(DType.FLOAT64)];
    with(bytes -> bytes.asDoubleBuffer().get(data));
    return data;
  }

  public int[] toIntArray() {
    int[] data = new int[length(DType.INT32)];
    with(bytes -> bytes.asIntBuffer().get(data));
    return data;
  }

  public long[] toLongArray() {
    long[] data = new long[length(DType.INT64)];
    with(bytes -> bytes.asLongBuffer().get(data));
    return data;
  }

  public boolean[] toBooleanArray() {
    boolean[] data = new boolean[length(DType.BOOL)];
    byte[] bytes = toByteArray();
    for (int i = 0; i < data.length; i++) {
      data[i] = bytes[i] != 0;
    }
    return data;
  }

  @Override
  public synchronized void close() {
    if (closed) {
      return;
    }
    closed = true;
    memory.release();
    if (lent != null) {
      lent.abandon();
      lent = null;
    }
  }

  /** Compares dtypes, shapes and bits. A closed tensor equals only itself. */
  @Override
  public boolean equals(Object other) {
    if (other instanceof Tensor that && !closed && !that.closed) {
      return hasTypeOf(that) && with(mine -> that.with(mine::equals));
    }
    return other == this;
  }

  @Override
  public int hashCode() {
    return 31 * dtype.ordinal() + Arrays.hashCode(shape);
  }

  /** For example "float32[2,3]". */
  @Override
  public String toString() {
    return describe(dtype, shape);
  }

  long address() {
    return address;
  }

  /** The caller releases the handle. */
  Handle retain() {
    if (closed || !memory.retain()) {
      throw new IllegalStateException("the tensor " + this + " is closed");
    }
    return memory;
  }

  /** The buffer is valid only during {@code use}. */
  private <T> T with(Function<ByteBuffer, T> use) {
    int size = byteCount();
    retain();
    try {
      ByteBuffer bytes = size == 0 ? ByteBuffer.allocateDirect(0) : Native.buffer(address, size);
      return use.apply(bytes.order(ByteOrder.LITTLE_ENDIAN));
    } finally {
      memory.release();
    }
  }

  private boolean hasTypeOf(Tensor other) {
    return dtype == other.dtype && Arrays.equals(shape, other.shape);
  }

  private int byteCount() {
    long bytes = size() * dtype.bytes();
    if (bytes > Integer.MAX_VALUE) {
      throw new UnsupportedOperationException(this + " is over the 2 GB of a Java buffer; use slices of it");
    }
    return (int) bytes;
  }

  private int length(DType expected) {
    if (dtype != expected) {
      throw new IllegalStateException("expected a tensor of " + expected + ", got " + this);
    }
    return byteCount() / dtype.bytes();
  }

  private static Tensor filled(DType dtype, long[] shape, long count, Consumer<ByteBuffer> fill) {
    checkCount(dtype, shape, count);
    // The caller gets a second tensor, so the memory is freed at once if filling fails.
    try (Tensor tensor = zeros(dtype, shape)) {
      return tensor.with(bytes -> {
        fill.accept(bytes);
        return tensor.reshape(tensor.shape);
      });
    }
  }

  private static long count(long[] shape) {
    long count = 1;
    for (long extent : shape) {
      if (extent < 0) {
        throw new IllegalArgumentException("the shape " + Arrays.toString(shape) + " has a negative extent");
      }
      count = Math.multiplyExact(count, extent);
    }
    return count;
  }

  private static void checkCount(DType dtype, long[] shape, long count) {
    if (count(shape) != count) {
      throw new IllegalArgumentException(
          describe(dtype, shape) + " has " + count(shape) + " elements, but there are " + count);
    }
  }

  private static void checkBytes(DType dtype, long[] shape, ByteBuffer data) {
    long bytes = Math.multiplyExact(count(shape), dtype.bytes());
    if (bytes != data.remaining()) {
      throw new IllegalArgumentException(
          describe(dtype, shape) + " takes " + bytes + " bytes, but the buffer has " + data.remaining());
    }
  }

  private static String describe(DType dtype, long[] shape) {
    return Arrays.stream(shape).mapToObj(Long::toString).collect(Collectors.joining(",", dtype + "[", "]"));
  }
}
