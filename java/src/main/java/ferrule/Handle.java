package ferrule;

import java.lang.ref.Cleaner;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Counts the users of something native, and frees it after the last, or else once it is unreachable. Every
 * use lies between a {@code retain} and a {@code release}, which is why closing is safe at any time.
 */
final class Handle {
  static final Cleaner CLEANER = Cleaner.create();

  private final AtomicInteger users = new AtomicInteger(1);
  private final Cleaner.Cleanable cleanable;

  /** The caller is the first user. */
  Handle(Runnable free) {
    cleanable = CLEANER.register(this, free);
  }

  /** False where it has been freed. */
  boolean retain() {
    return users.getAndUpdate(count -> count == 0 ? 0 : count + 1) != 0;
  }

  void release() {
    if (users.decrementAndGet() == 0) {
      cleanable.clean();
    }
  }
}
