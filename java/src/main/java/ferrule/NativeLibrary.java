package ferrule;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;

/** Loads the native libraries: those under $FERRULE_HOME/lib where that has them, or else the jar's. */
final class NativeLibrary {
  private static final String NAME = "libferrule_jni.so";
  private static final String RESOURCES = "/ferrule/linux-x86_64/";

  private static volatile boolean loaded;

  private NativeLibrary() {}

  /** Not a static initialiser, whose failure only the first caller would see. */
  static void load() {
    if (!loaded) {
      loadOnce();
    }
  }

  @SuppressWarnings("restricted")
  private static synchronized void loadOnce() {
    if (loaded) {
      return;
    }
    try {
      System.load(folder().resolve(NAME).toAbsolutePath().toString());
      loaded = true;
    } catch (IOException | UnsatisfiedLinkError error) {
      throw new FerruleException(
          FerruleException.Code.UNAVAILABLE, "Ferrule's native library cannot be loaded: " + error);
    }
  }

  private static Path folder() throws IOException {
    String home = System.getenv("FERRULE_HOME");
    if (home != null && Files.exists(Path.of(home, "lib", NAME))) {
      return Path.of(home, "lib");
    }
    String platform = System.getProperty("os.name") + " " + System.getProperty("os.arch");
    if (!platform.equals("Linux amd64")) {
      throw new IOException("it is for Linux on x86-64, and this is " + platform);
    }
    List<String> index;
    try (InputStream stream = open("index")) {
      index = new String(stream.readAllBytes(), StandardCharsets.UTF_8).lines().toList();
    }
    List<String> names = index.subList(1, index.size());
    try {
      return unpack(names, Files.createDirectories(cache().resolve(index.get(0))));
    } catch (IOException unwritable) {
      // Only this user can reach a new temporary folder. Files are deleted at exit in reverse order.
      Path temporary = Files.createTempDirectory("ferrule");
      temporary.toFile().deleteOnExit();
      names.forEach(name -> temporary.resolve(name).toFile().deleteOnExit());
      return unpack(names, temporary);
    }
  }

  private static Path cache() throws IOException {
    Path base = Path.of(System.getenv().getOrDefault("XDG_CACHE_HOME", ""));
    if (!base.isAbsolute()) {
      base = Path.of(System.getProperty("user.home"), ".cache");
    }
    if (!base.isAbsolute()) {
      throw new IOException("there is no home folder");
    }
    return base.resolve("ferrule").resolve("java");
  }

  /** Each file is renamed into place, so one that exists is whole, whatever other processes do. */
  private static Path unpack(List<String> names, Path folder) throws IOException {
    for (String name : names) {
      if (Files.exists(folder.resolve(name))) {
        continue;
      }
      Path draft = Files.createTempFile(folder, ".", null);
      try (InputStream stream = open("lib/" + name)) {
        Files.copy(stream, draft, StandardCopyOption.REPLACE_EXISTING);
        Files.move(draft, folder.resolve(name), StandardCopyOption.ATOMIC_MOVE);
      } finally {
        Files.deleteIfExists(draft);
      }
    }
    return folder;
  }

  private static InputStream open(String name) throws IOException {
    InputStream stream = NativeLibrary.class.getResourceAsStream(RESOURCES + name);
    if (stream == null) {
      throw new IOException("the jar has no " + RESOURCES + name + "; build it with ./dev jar");
    }
    return stream;
  }
}
