title:
  en: "Step 2: each head attends in its own way"
  zh: 第 2 步：每个头各有各的关注点
model:
  class: MultiHeadAttention
  args: {num_hiddens: 4, num_heads: 2}
  weights:  # the first three pass their input on, so that the numbers can be followed
    W_q.weight: &identity [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    W_k.weight: *identity
    W_v.weight: *identity
    W_o.weight: [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]
inputs:
  queries: {values: [[[4, 0, 0, 4], [0, 4, 0, 4], [4, 0, 4, 0]]], dtype: float32, axes: [batch, position, feature]}
  keys: {same: queries}
  values: {same: queries}
notes:
  - step: ":Q"
    en: After its projection, each token is cut in two. Head 0 gets the first two features, head 1 the last two.
    zh: 投影之后，每个词元被切成两半。第 0 个头得到前两个特征，第 1 个头得到后两个。
    expect:
      - {shape: [1, 2, 3, 2]}
      - {at: "head=0", value: [[4, 0], [0, 4], [4, 0]]}
      - {at: "head=1", value: [[0, 4], [0, 4], [4, 0]]}
  - step: attention:weights
    en: The heads disagree. In head 0 the first token is like the third; in head 1 it is like the second.
    zh: 两个头的看法不同。在第 0 个头里，第一个词元与第三个相似；在第 1 个头里，它与第二个相似。
    expect:
      - {shape: [1, 2, 3, 3]}
      - {at: "query=0", value: [[0.5, 0, 0.5], [0.5, 0.5, 0]], tolerance: 1e-4}
  - step: W_o
    en: The heads' results are laid side by side, and W_o mixes them. Here it adds head 1 to head 0, so [4, 0, 0, 4] becomes [4, 4, 0, 4].
    zh: 各个头的结果并排拼接，再由 W_o 混合。这里它把第 1 个头加到第 0 个头上，所以 [4, 0, 0, 4] 变成 [4, 4, 0, 4]。
    expect:
      - {step: ":merged", at: "position=0", value: [4, 0, 0, 4], tolerance: 1e-3}
      - {at: "position=0", value: [4, 4, 0, 4], tolerance: 1e-3}
      - {shape: [1, 3, 4]}
