package ferrule.djl;

import ai.djl.engine.Engine;
import ai.djl.engine.EngineProvider;

/** What DJL's service loader finds. */
public final class FerruleEngineProvider implements EngineProvider {
  public FerruleEngineProvider() {}

  @Override
  public String getEngineName() {
    return FerruleEngine.NAME;
  }

  @Override
  public int getEngineRank() {
    return FerruleEngine.RANK;
  }

  @Override
  public Engine getEngine() {
    return FerruleEngine.INSTANCE;
  }
}
