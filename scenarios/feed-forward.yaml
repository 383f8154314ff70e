title:
  en: "Step 3: the feed-forward network widens, cuts and narrows"
  zh: 第 3 步：前馈网络先变宽、再截断、再变窄
model:
  class: PositionWiseFFN
  args: {ffn_num_input: 2, ffn_num_hiddens: 8, ffn_num_outputs: 2, dropout: 0.5}
  weights:
    dense1.weight: [[1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [1, -1], [-1, 1], [-1, -1]]
    dense1.bias: 0
    dense2.weight: [[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1]]
    dense2.bias: 0
inputs:
  X: {values: [[[1, 2], [-3, 1], [1, 2]]], dtype: float32, axes: [batch, position, feature]}
runs:
  eval:
    notes:
      - step: dense1
        en: The first layer widens each position to 4 × d_model, from 2 features to 8.
        zh: 第一层把每个位置加宽到 4 × d_model：从 2 个特征变成 8 个。
        expect:
          - {shape: [1, 3, 8]}
          - {at: "position=0", value: [1, 2, -1, -2, 3, -1, 1, -3]}
      - step: relu
        en: ReLU turns the negative values into 0.
        zh: ReLU 把负数变成 0。
        expect: {at: "position=0", value: [1, 2, 0, 0, 3, 0, 1, 0]}
      - step: dense2
        en: >-
          The second layer narrows it again: 1 + 2 = 3 and 3 + 1 = 4. The first and third positions were equal, and
          still are, since no position looks at its neighbours.
        zh: 第二层再把它变窄：1 + 2 = 3，3 + 1 = 4。第一个和第三个位置输入相同，输出也相同，因为各个位置互不参考。
        expect: {shape: [1, 3, 2], value: [[3, 4], [4, 6], [3, 4]]}
  train:
    mode: train
    notes:
      - step: dropout
        en: In training, dropout comes after the ReLU. It drops other values at each position, so the equal positions part.
        zh: 训练时，dropout 紧跟在 ReLU 之后。它在每个位置丢弃的值各不相同，所以原本相同的两个位置变得不同了。
        expect:
          - {step: "dropout:input", equals: relu}
          - {at: "position=0", differs: {at: "position=2"}}
