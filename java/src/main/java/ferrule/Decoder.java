package ferrule;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Reads a value of src/values/wire.h, and takes over its tensors. */
final class Decoder {
  private static final Value.Kind[] KINDS = Value.Kind.values();

  private final ByteBuffer bytes;

  Decoder(byte[] bytes) {
    this.bytes = ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder());
  }

  Value read() {
    Value.Kind kind = KINDS[count()];
    return switch (kind) {
      case NONE -> Value.none();
      case BOOL -> Value.of(bytes.getLong() != 0);
      case INT -> Value.of(bytes.getLong());
      case FLOAT -> Value.of(bytes.getDouble());
      case STRING -> Value.of(text());
      case TENSOR -> Value.of(tensor());
      case TUPLE -> new Value(kind, "", items());
      case LIST -> new Value(kind, text(), items());
      case DICT -> new Value(kind, text(), entries());
    };
  }

  private List<Value> items() {
    Value[] items = new Value[count()];
    Arrays.setAll(items, i -> read());
    return List.of(items);
  }

  private Map<Value, Value> entries() {
    Map<Value, Value> entries = new LinkedHashMap<>();
    for (int left = count(); left > 0; left--) {
      entries.put(read(), read());
    }
    return entries;
  }

  private Tensor tensor() {
    long address = bytes.getLong();
    long owner = bytes.getLong();
    DType dtype = DType.named(text());
    long[] shape = new long[count()];
    Arrays.setAll(shape, axis -> bytes.getLong());
    bytes.getLong(); // There are no strides.
    return new Tensor(dtype, shape, address, new Handle(() -> Native.freeTensor(owner)));
  }

  private String text() {
    byte[] utf8 = new byte[count()];
    bytes.get(utf8).position(bytes.position() + (-utf8.length & (Long.BYTES - 1)));
    return new String(utf8, StandardCharsets.UTF_8);
  }

  private int count() {
    return Math.toIntExact(bytes.getLong());
  }
}
