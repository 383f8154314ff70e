title:
  en: A residual sum and its norm, on a constant input
  zh: 残差连接与层归一化：输入为常数时
model:
  class: AddNorm
  args: {norm_shape: [3, 4], dropout: 0.5}
mode: eval
inputs:
  X: {ones: [2, 3, 4], axes: [batch, position, feature]}
  Y: {ones: [2, 3, 4], axes: [batch, position, feature]}
notes:
  - step: dropout
    en: In eval mode dropout does nothing, although its rate is 0.5.
    zh: 在 eval 模式下，即使丢弃率是 0.5，dropout 也什么都不做。
    expect: {equals: ":Y"}
  - step: ":residual"
    en: The residual sum adds the sublayer's output to its input, so 1 + 1 = 2 everywhere.
    zh: 残差连接把子层的输出加到它的输入上，所以处处都是 1 + 1 = 2。
    expect: {value: 2}
  - step: ln
    en: Every value equals the mean and the variance is 0, so (2 - 2) / √(0 + ε) gives 0 everywhere. Without ε it would be 0 / 0.
    zh: 每个值都等于均值，方差为 0，所以 (2 - 2) / √(0 + ε) 处处为 0。如果没有 ε，就成了 0 / 0。
    expect:
      - {step: ":residual", measure: var, value: 0}
      - {shape: [2, 3, 4], value: 0}
