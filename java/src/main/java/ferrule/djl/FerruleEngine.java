package ferrule.djl;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import java.util.Objects;

final class FerruleEngine extends Engine {
  static final String NAME = "Ferrule";
  // Behind the engines that do arithmetic, so that adding Ferrule does not change an application's default.
  static final int RANK = 10;
  static final FerruleEngine INSTANCE = new FerruleEngine();

  private FerruleEngine() {}

  /** The engine that does arithmetic on this one's arrays, if there is one. */
  @Override
  public Engine getAlternativeEngine() {
    if (NAME.equals(getDefaultEngineName()) || Boolean.getBoolean("ai.djl.ferrule.disable_alternative")) {
      return null;
    }
    Engine other = getInstance();
    return other.getRank() < RANK ? other : null;
  }

  @Override
  public String getEngineName() {
    return NAME;
  }

  @Override
  public int getRank() {
    return RANK;
  }

  @Override
  public String getVersion() {
    return Objects.requireNonNullElse(getClass().getPackage().getImplementationVersion(), "unreleased");
  }

  @Override
  public boolean hasCapability(String capability) {
    return false;
  }

  @Override
  public Model newModel(String name, Device device) {
    return new FerruleModel(name, newBaseManager(device));
  }

  @Override
  public NDManager newBaseManager() {
    return newBaseManager(null);
  }

  @Override
  public NDManager newBaseManager(Device device) {
    return FerruleManager.SYSTEM.newSubManager(device);
  }
}
