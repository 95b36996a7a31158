package ferrule;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** The functions of src/jni. Callers keep alive every address that they pass. */
final class Native {
  /** As in src/bindings/model.h, which says what each takes and returns. */
  enum Request { LOAD, DESCRIBE, CALL, REPORT, SAVE, ALLOCATE, TYPE_OF, RESET, FORK }

  private Native() {}

  static Value request(Request request, Object... items) {
    NativeLibrary.load();
    try (Encoder encoder = new Encoder()) {
      encoder.write(Value.tuple(items));
      return new Decoder(send(request.ordinal(), encoder.array(), encoder.size())).read();
    }
  }

  private static native byte[] send(int request, byte[] bytes, int size);

  static native void freeModel(long model);

  static native void freeTensor(long owner);

  /** The buffer does not keep the memory alive. */
  static native ByteBuffer buffer(long address, int size);

  static native long address(ByteBuffer direct);

  /** Called from native code. */
  private static void fail(int code, byte[] message) {
    throw new FerruleException(
        FerruleException.Code.values()[code - 1], new String(message, StandardCharsets.UTF_8));
  }
}
