!in = !quant.uniform<u8:f32, 0.5:100>
!weight = !quant.uniform<i8<-127:127>:f32:1, {0.5, 0.25}>
!out = !quant.uniform<i8:f32, 0.25:-3>
!sum = !quant.uniform<i32:f32, 0.25>
func.func @main(%x: tensor<3x2xf32>) -> tensor<3xf32> {
  %w = "stablehlo.constant"() {value = dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>} : () -> tensor<2x2x!weight>
  %zero = "stablehlo.constant"() {value = dense<-3> : tensor<i8>} : () -> tensor<!out>
  %h = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<3x2xf32>, tensor<2x2x!weight>) -> tensor<3x2xf32>
  %q = stablehlo.uniform_quantize %h : (tensor<3x2xf32>) -> tensor<3x2x!in>
  %y = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0] : (tensor<3x2x!in>, tensor<2x2x!weight>) -> tensor<3x2x!out>
  %m = stablehlo.maximum %y, %y : tensor<3x2x!out>
  %s = "stablehlo.reduce"(%m, %zero) ({
    ^bb0(%a: tensor<!sum>, %b: tensor<!sum>):
      %c = stablehlo.add %a, %b : tensor<!sum>
      stablehlo.return %c : tensor<!sum>
  }) {dimensions = array<i64: 1>} : (tensor<3x2x!out>, tensor<!out>) -> tensor<3x!sum>
  %r = stablehlo.uniform_dequantize %s : (tensor<3x!sum>) -> tensor<3xf32>
  return %r : tensor<3xf32>
}
