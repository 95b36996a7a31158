package ferrule;

import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicLong;

/**
 * A direct buffer that a user may hold. Java cannot revoke one, so it keeps its memory until the collector
 * finds it unreachable. The collector does not feel that memory, and is therefore asked to run whenever
 * enough of it is waiting, as the JDK does for its own direct buffers.
 */
final class LentBuffer {
  private static final long MOST_GROWTH = 256L << 20;

  private static long waiting;
  private static long limit = MOST_GROWTH;

  private final ByteBuffer buffer;
  private final AtomicLong counted;

  /** Takes over one use of {@code memory}. */
  LentBuffer(ByteBuffer buffer, Handle memory) {
    AtomicLong bytes = new AtomicLong();
    this.buffer = buffer;
    counted = bytes;
    Handle.CLEANER.register(buffer, () -> {
      memory.release();
      add(-bytes.get());
    });
  }

  /** Each view keeps the buffer reachable. */
  ByteBuffer view() {
    return buffer.duplicate().order(buffer.order());
  }

  /** Says that only the collector now stands between the memory and its release. */
  void abandon() {
    counted.set(buffer.capacity());
    if (add(buffer.capacity())) {
      System.gc();
    }
  }

  /** Whether it is time to collect. */
  private static synchronized boolean add(long bytes) {
    waiting += bytes;
    boolean isOver = waiting > limit;
    limit = isOver ? waiting + MOST_GROWTH : Math.min(limit, waiting + MOST_GROWTH);
    return isOver;
  }
}
