title:
  en: Residual connections carry the gradient through 16 layers
  zh: 残差连接把梯度送过 16 层
model:
  class: code/stack.py:Stack
  args: {width: 16, depth: 16, residual: true, norm: false}
inputs:
  X: {randn: [2, 4, 16]}
loss: {kind: mean-square}
runs:
  residual:
    notes:
      - step: layers.0
        en: >-
          A sum hands its gradient unchanged to both of its terms, so X + ffn(X) leaves a direct way back.
          The first layer's gradient is within a factor of 4 of the last layer's.
        zh: 加法把梯度原样传给两个加数，所以 X + ffn(X) 留下了一条直通的回路。第一层的梯度与最后一层相差不到 4 倍。
        expect:
          grad: true
          measure: norm
          above: {step: layers.15, grad: true, measure: norm, times: 0.25}
          below: {step: layers.15, grad: true, measure: norm, times: 4}
  plain:
    model.args.residual: false
    notes:
      - step: layers.0
        en: >-
          The same weights, with no sums. The gradient shrinks in every layer that it passes, and less than a
          millionth of it reaches the first, which therefore hardly learns.
        zh: 权重相同，只是去掉了加法。梯度每穿过一层都会变小，传到第一层时已不足百万分之一，这一层几乎学不到东西。
        expect: {grad: true, measure: norm, below: {step: layers.15, grad: true, measure: norm, times: 1e-6}}
  plain-norm:
    model.args.residual: false
    model.args.norm: true
    notes:
      - step: layers.0
        en: A LayerNorm after each layer softens the fall, but less than a tenth of the gradient reaches the first.
        zh: 每层之后加上 LayerNorm 能减缓衰减，但传到第一层的梯度仍不足十分之一。
        expect:
          grad: true
          measure: norm
          above: {step: layers.15, grad: true, measure: norm, times: 1e-3}
          below: {step: layers.15, grad: true, measure: norm, times: 0.1}
