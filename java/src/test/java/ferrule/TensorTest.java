package ferrule;

import static ferrule.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class TensorTest {
  @Test
  void arraysComeBackAsTheyWent() {
    assertArrayEquals(new float[] {1, Float.NaN}, vector(1, Float.NaN).toFloatArray());
    assertArrayEquals(new double[] {0.1}, Tensor.of(new double[] {0.1}).toDoubleArray());
    assertArrayEquals(new int[] {}, Tensor.of(new int[] {}, 3, 0).toIntArray());
    assertArrayEquals(new long[] {1L << 60}, Tensor.of(new long[] {1L << 60}, 1, 1).toLongArray());
    assertArrayEquals(
        new boolean[] {true, false}, Tensor.of(new boolean[] {true, false}, 2).toBooleanArray());
  }

  @ParameterizedTest
  @EnumSource
  void theLibraryKnowsEachDtype(DType dtype) {
    assertEquals("Tensor", Value.of(Tensor.zeros(dtype)).type());
  }

  @Test
  void viewsShareMemoryAndOutliveTheirSource() {
    Tensor rows = Tensor.stack(List.of(vector(1, 2), vector(3, 4), vector(5, 6)));
    Tensor last = rows.slice(1, 3).reshape(4);
    rows.buffer().putFloat(8, 7);
    rows.close();
    assertEquals(vector(7, 4, 5, 6), last);
  }

  @Test
  void wrappingCopiesNothing() {
    ByteBuffer bytes = ByteBuffer.allocateDirect(12).order(ByteOrder.LITTLE_ENDIAN);
    Tensor tensor = Tensor.wrap(DType.FLOAT32, bytes.position(4), 2);
    bytes.putFloat(8, 5);
    assertEquals(vector(0, 5), tensor);
  }

  @Test
  void aBufferOutlivesItsTensor() {
    FloatBuffer kept;
    // So large that freeing it would unmap it.
    try (Tensor tensor = Tensor.zeros(DType.FLOAT32, 1 << 24)) {
      kept = tensor.buffer().slice(4, 4).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().put(0, 3);
    }
    System.gc();
    Tensor.zeros(DType.FLOAT32, 1 << 24).close();
    assertEquals(3, kept.get(0));
  }

  @Test
  void theMemoryOfDroppedBuffersIsFreed() throws IOException {
    long before = Fixtures.residentKilobytes();
    for (int i = 0; i < 24; i++) {
      try (Tensor tensor = Tensor.zeros(DType.UINT8, 64 << 20)) {
        tensor.buffer().put(0, (byte) 1);
      }
    }
    assertTrue(Fixtures.residentKilobytes() - before < 1_000_000, "most of 1.5 GB is still held");
  }

  @Test
  void aClosedTensorThrows() {
    Tensor tensor = vector(1);
    Tensor other = tensor.reshape();
    tensor.close();
    tensor.close();
    assertThrows(IllegalStateException.class, tensor::toFloatArray);
    assertThrows(IllegalStateException.class, tensor::buffer);
    assertThrows(IllegalStateException.class, () -> tensor.slice(0, 1));
    assertArrayEquals(new float[] {1}, other.toFloatArray());
  }

  @Test
  void badArgumentsThrow() {
    ByteBuffer direct = ByteBuffer.allocateDirect(9);
    assertThrows(NullPointerException.class, () -> Tensor.of((float[]) null, 1));
    assertThrows(NullPointerException.class, () -> Tensor.zeros(null, 1));
    assertThrows(NullPointerException.class, () -> Tensor.wrap(DType.INT8, null, 1));
    assertThrows(IllegalArgumentException.class, () -> Tensor.of(new float[3], 2, 2));
    assertThrows(IllegalArgumentException.class, () -> Tensor.zeros(DType.INT8, -1, -1));
    assertThrows(ArithmeticException.class, () -> Tensor.zeros(DType.INT64, 1L << 61));
    assertThrows(FerruleException.class, () -> Tensor.zeros(DType.INT8, 1L << 61));
    assertThrows(IllegalArgumentException.class, () -> Tensor.wrap(DType.INT8, ByteBuffer.allocate(1), 1));
    assertThrows(IllegalArgumentException.class, () -> Tensor.wrap(DType.INT8, direct.asReadOnlyBuffer(), 9));
    assertThrows(IllegalArgumentException.class, () -> Tensor.wrap(DType.INT8, direct, 10));
    assertThrows(IllegalArgumentException.class, () -> Tensor.wrap(DType.INT64, direct.slice(1, 8), 1));
    assertThrows(IllegalArgumentException.class, () -> vector(1, 2).reshape(3));
    assertThrows(IndexOutOfBoundsException.class, () -> vector(1, 2).slice(1, 3));
    assertThrows(IllegalStateException.class, () -> vector(1).toLongArray());
  }
}
