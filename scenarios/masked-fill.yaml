title:
  en: masked_fill hides the scores where a mask is 0
  zh: masked_fill：屏蔽掩码为 0 处的分数
model: code/operations.py:MaskedFill
inputs:
  scores: {values: [[[1, 2, 3], [2, 2, 5], [0, 1, 0]]], dtype: float32, axes: [batch, query, key]}
  mask: {values: [[1, 0, 0], [1, 1, 0], [1, 1, 1]], axes: [query, key]}
runs:
  minus-infinity:
    notes:
      - step: ":hidden"
        en: masked_fill writes where its mask is True. Our mask has 1 for "may be seen", so it is turned round first.
        zh: masked_fill 在掩码为 True 的地方写入。这里的掩码用 1 表示“可以看见”，所以要先取反。
        expect: {dtype: bool, value: [[0, 1, 1], [0, 0, 1], [0, 0, 0]]}
      - step: ":masked"
        en: Hidden scores become -inf, and the others are untouched. The (3, 3) mask serves every sample.
        zh: 被屏蔽的分数变成 -inf，其余的保持不变。形状为 (3, 3) 的掩码对每个样本都适用。
        expect:
          - {shape: [1, 3, 3]}
          - {at: "query=0, key=1:", below: -1e30}
          - {at: "query=2", equals: {step: ":scores", at: "query=2"}}
      - step: ":weights"
        en: exp(-inf) is 0, so a hidden key gets no weight at all, however high its score was. Each row still sums to 1.
        zh: exp(-inf) 等于 0，所以被屏蔽的键无论原来分数多高，权重都是 0。每一行的和仍然是 1。
        expect:
          - {masked: causal, rows_sum_to: 1}
          - {at: "query=1", value: [0.5, 0.5, 0]}
  zero:
    model: {class: "code/operations.py:MaskedFill", args: {fill: 0}}
    notes:
      - step: ":weights"
        en: A usual mistake is to fill with 0. But exp(0) is 1, so the first query still gives each hidden key 21%.
        zh: 常见的错误是填 0。但 exp(0) 等于 1，所以第一个查询仍然给每个被屏蔽的键 21% 的权重。
        expect: {at: "query=0, key=1:", value: 0.212, tolerance: 0.001}
