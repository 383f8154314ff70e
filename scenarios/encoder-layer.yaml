title:
  en: "Step 5: an encoder layer, with a norm after each sum"
  zh: 第 5 步：编码器层，每次相加之后做归一化
model:
  class: EncoderBlock
  args: {num_hiddens: 4, num_heads: 2, ffn_num_hiddens: 16}
  weights:  # queries of 0 give every key the same score, so that attention is a plain mean
    attention.W_q.weight: 0
    attention.W_v.weight: &identity [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    attention.W_o.weight: *identity
inputs:
  X: {values: [[[0, 0, 2, 2], [0, 4, 0, 4], [9, 5, 7, 9]]], dtype: float32, axes: [batch, position, feature]}
  valid_lens: [2]
check:
  padding: {X: valid_lens}
notes:
  - step: attention
    en: Self-attention is where positions meet. Here each gets the mean of the first two rows; the third is padding, and is left out.
    zh: 自注意力是各个位置交换信息的地方。这里每个位置得到的都是前两行的平均值；第三行是填充，不参与平均。
    expect:
      - {step: "attention.attention:weights", masked: valid_lens}
      - {value: [0, 2, 1, 3]}
  - step: addnorm1:residual
    en: The residual sum adds each position's own input back, so the rows differ again.
    zh: 残差连接把每个位置自己的输入加回来，所以各行又变得不同了。
    expect: {value: [[0, 2, 3, 5], [0, 6, 1, 7], [9, 7, 8, 12]]}
  - step: addnorm2
    en: >-
      The feed-forward network gets the same treatment: add its input, then normalise. The norm comes last
      (post-norm), so each output row has mean 0 and variance 1. The shape is the input's.
    zh: 前馈网络也一样：加上它的输入，再做归一化。归一化放在最后（post-norm），所以输出的每一行均值为 0、方差为 1。形状与输入相同。
    expect:
      - {step: "addnorm2:X", equals: "ffn:X"}
      - {measure: mean feature, value: 0}
      - {measure: var feature, value: 1, tolerance: 1e-3}
      - {shape: [1, 3, 4]}
