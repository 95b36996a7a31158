package ferrule;

import java.util.Locale;

/** The type of a tensor's elements. One narrower than a byte sits in the low bits of a byte of its own. */
public enum DType {
  BOOL(1),
  INT2(1),
  INT4(1),
  INT8(1),
  INT16(2),
  INT32(4),
  INT64(8),
  UINT2(1),
  UINT4(1),
  UINT8(1),
  UINT16(2),
  UINT32(4),
  UINT64(8),
  FLOAT4_E2M1FN(1),
  FLOAT6_E2M3FN(1),
  FLOAT6_E3M2FN(1),
  FLOAT8_E3M4(1),
  FLOAT8_E4M3(1),
  FLOAT8_E4M3FN(1),
  FLOAT8_E4M3FNUZ(1),
  FLOAT8_E4M3B11FNUZ(1),
  FLOAT8_E5M2(1),
  FLOAT8_E5M2FNUZ(1),
  FLOAT8_E8M0FNU(1),
  BFLOAT16(2),
  FLOAT16(2),
  FLOAT32(4),
  FLOAT64(8),
  COMPLEX64(8),
  COMPLEX128(16),
  /** StableHLO's token, which orders effects and holds nothing. */
  TOKEN(0);

  private final int bytes;
  private final String text = name().toLowerCase(Locale.ROOT);

  DType(int bytes) {
    this.bytes = bytes;
  }

  static DType named(String text) {
    return valueOf(text.toUpperCase(Locale.ROOT));
  }

  /** The size of one element. */
  public int bytes() {
    return bytes;
  }

  /** NumPy's name, such as "float32". */
  @Override
  public String toString() {
    return text;
  }
}
