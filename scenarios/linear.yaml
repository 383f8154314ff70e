title:
  en: Linear mixes the features of each position
  zh: Linear：混合每个位置的各个特征
model:
  class: torch.nn:Linear
  args: {in_features: 2, out_features: 3}
  weights:
    weight: [[1, 0], [1, 1], [2, -1]]
    bias: [0, 0, 10]
inputs:
  input: {values: [[[1, 2], [3, 4]]], dtype: float32, axes: [batch, position, feature]}
notes:
  - step: ":weight"
    en: The weight has a row for each output, so its shape is (3, 2). With the bias that makes 3×2 + 3 = 9 parameters.
    zh: 每个输出对应权重的一行，所以权重的形状是 (3, 2)。加上偏置，共 3×2 + 3 = 9 个参数。
    expect:
      - {shape: [3, 2]}
      - {parameters: "", value: 9}
  - step: ":linear"
    en: x Wᵀ + b. For [1, 2], the last output is 2×1 − 1×2 + 10 = 10. Only the last axis changes, from 2 to 3.
    zh: 计算的是 x Wᵀ + b。对于 [1, 2]，最后一个输出是 2×1 − 1×2 + 10 = 10。只有最后一个轴变了：从 2 变成 3。
    expect: {shape: [1, 2, 3], value: [[1, 3, 10], [3, 7, 12]]}
