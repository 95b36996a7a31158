package ferrule;

import static ferrule.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class ValueTest {
  @Test
  void javaObjectsBecomeTypedValues() {
    Value value = Value.tuple(Optional.empty(), true, 1, 2.5f, "a", List.of(vector(1)), Map.of(7, List.of()));
    assertEquals("Tuple[None, bool, int, float, str, List[Tensor], Dict[int, List[?]]]", value.type());
    assertEquals("(None, True, 1, 2.5, \"a\", [float32[1]], {7: []})", value.toString());
    assertEquals(0, value.get(6).get(7).size());
  }

  @Test
  void aMixedListNamesTheIndexUnlessItsTypeAllowsIt() {
    List<?> items = List.of(1, 2, Value.none());
    String message = assertThrows(FerruleException.class, () -> Value.from(items)).getMessage();
    assertTrue(message.startsWith("list[2]: expected int, got None"), message);
    assertEquals("List[Optional[int]]", Value.from(items, "List[Optional[int]]").type());
  }

  @Test
  void closingClosesTheTensorsButNotAShare() {
    Tensor tensor = vector(1);
    Value value = Value.tuple(Map.of("a", tensor));
    Value share = value.share();
    value.close();
    value.close();
    assertThrows(IllegalStateException.class, value::size);
    assertThrows(IllegalStateException.class, tensor::toFloatArray);
    assertEquals(vector(1), share.get(0).get("a").asTensor());
  }

  @Test
  void badArgumentsThrow() {
    assertThrows(NullPointerException.class, () -> Value.of((String) null));
    assertThrows(NullPointerException.class, () -> Value.of((Tensor) null));
    assertThrows(NullPointerException.class, () -> Value.from(Arrays.asList(1, null)));
    assertThrows(IllegalArgumentException.class, () -> Value.from(new float[1]));
    assertThrows(IllegalArgumentException.class, () -> Value.list("\ud83d"));
    assertThrows(IllegalArgumentException.class, () -> Value.from(Map.of(1, 1, 1L, 2)));
    assertThrows(FerruleException.class, () -> Value.from(List.of(), "Dict[str, int]"));
    assertThrows(FerruleException.class, () -> Value.from(List.of(), "List["));
    assertThrows(IllegalStateException.class, () -> Value.of(1).asString());
    assertThrows(IndexOutOfBoundsException.class, () -> Value.tuple().get(0));
  }

  @Test
  void nestingIsBounded() {
    Value value = Value.none();
    for (int depth = 0; depth < 300; depth++) {
      value = Value.tuple(value);
    }
    assertThrows(FerruleException.class, value::type);
  }
}
