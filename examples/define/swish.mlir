func.func @Swish(%x: tensor<*xf32>,
    %beta: tensor<f32> {litesmith.attribute = "beta", litesmith.default = 1.0}) -> tensor<*xf32> {
  %scaled = chlo.broadcast_multiply %x, %beta : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  %gate = stablehlo.logistic %scaled : tensor<*xf32>
  %y = stablehlo.multiply %x, %gate : tensor<*xf32>
  return %y : tensor<*xf32>
}
