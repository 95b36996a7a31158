package ferrule.djl;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.BaseNDManager;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ferrule.Tensor;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

class FerruleManager extends BaseNDManager {
  static final FerruleManager SYSTEM = new SystemManager();

  private FerruleManager(NDManager parent, Device device) {
    super(parent, device);
    if (!Device.Type.CPU.equals(getDevice().getDeviceType())) {
      throw new IllegalArgumentException("the engine Ferrule runs on the CPU, not on " + device);
    }
  }

  /** Who does arithmetic for the arrays of a manager. Null where there is no other engine. */
  static NDManager alternativeOf(NDManager manager) {
    return manager instanceof FerruleManager ours ? ours.alternativeManager : manager;
  }

  @Override
  public ByteBuffer allocateDirect(int capacity) {
    return ByteBuffer.allocateDirect(capacity).order(ByteOrder.nativeOrder());
  }

  @Override
  public NDArray from(NDArray array) {
    return array == null ? null : FerruleArray.from(this, array);
  }

  @Override
  public NDArray create(Buffer data, Shape shape, DataType dataType) {
    return new TensorArray(this, TensorArray.copy(data, shape, dataType));
  }

  @Override
  public NDArray zeros(Shape shape, DataType dataType) {
    return new TensorArray(this, Tensor.zeros(TensorArray.dtype(dataType), shape.getShape()));
  }

  @Override
  public NDManager newSubManager(Device device) {
    FerruleManager manager = new FerruleManager(this, device);
    attachUncappedInternal(manager.uid, manager);
    return manager;
  }

  @Override
  public Engine getEngine() {
    return FerruleEngine.INSTANCE;
  }

  @Override
  public void close() {
    super.close();
    if (alternativeManager != null) {
      alternativeManager.close();
    }
  }

  private static final class SystemManager extends FerruleManager implements SystemNDManager {
    SystemManager() {
      super(null, null);
    }

    @Override
    public void close() {}
  }
}
