package ferrule;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** Writes values as src/values/wire.h says, and keeps their tensors alive until it is closed. */
final class Encoder implements AutoCloseable {
  private final List<Handle> retained = new ArrayList<>();
  private ByteBuffer bytes = ByteBuffer.allocate(256).order(ByteOrder.nativeOrder());

  byte[] array() {
    return bytes.array();
  }

  int size() {
    return bytes.position();
  }

  void write(Value value) {
    Value.Kind kind = value.kind();
    word(kind.ordinal());
    switch (kind) {
      case NONE -> {
      }
      case BOOL -> word(value.asBoolean() ? 1 : 0);
      case INT -> word(value.asLong());
      case FLOAT -> word(Double.doubleToRawLongBits(value.asDouble()));
      case STRING -> text(value.asString());
      case TENSOR -> tensor(value.asTensor());
      case TUPLE, LIST, DICT -> container(value);
    }
  }

  private void container(Value value) {
    if (value.kind() != Value.Kind.TUPLE) {
      text(value.declaredType());
    }
    word(value.size());
    if (value.kind() != Value.Kind.DICT) {
      value.items().forEach(this::write);
      return;
    }
    for (var entry : value.asMap().entrySet()) {
      write(entry.getKey());
      write(entry.getValue());
    }
  }

  private void tensor(Tensor tensor) {
    retained.add(tensor.retain());
    word(tensor.address());
    word(0);
    text(tensor.dtype().toString());
    long[] shape = tensor.shape();
    word(shape.length);
    for (long extent : shape) {
      word(extent);
    }
    word(0);
  }

  private void text(String text) {
    // getBytes would turn one into a question mark.
    if (text.codePoints().anyMatch(c -> c >= Character.MIN_SURROGATE && c <= Character.MAX_SURROGATE)) {
      throw new IllegalArgumentException("a string holds a lone surrogate, which is not Unicode text");
    }
    byte[] utf8 = text.getBytes(StandardCharsets.UTF_8);
    word(utf8.length);
    int padding = -utf8.length & (Long.BYTES - 1);
    room(Math.addExact(utf8.length, padding)).put(utf8).put(new byte[padding]);
  }

  private void word(long word) {
    room(Long.BYTES).putLong(word);
  }

  private ByteBuffer room(int size) {
    if (bytes.remaining() < size) {
      int capacity = Math.addExact(bytes.capacity(), Math.max(bytes.capacity(), size));
      bytes = ByteBuffer.allocate(capacity).order(ByteOrder.nativeOrder()).put(bytes.flip());
    }
    return bytes;
  }

  @Override
  public void close() {
    retained.forEach(Handle::release);
  }
}
