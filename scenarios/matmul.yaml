title:
  en: matmul scores every query against every key
  zh: matmul：每个查询与每个键算一个分数
model: code/operations.py:Scores
inputs:
  Q:
    values: [[[[1, 0], [1, 2]], [[0, 1], [2, 1]]]]
    dtype: float32
    axes: [batch, head, query, head_dim]
  K:
    values: [[[[1, 0], [0, 1], [3, 4]], [[1, 1], [2, 0], [-1, 2]]]]
    dtype: float32
    axes: [batch, head, key, head_dim]
notes:
  - step: ":K_T"
    en: The transpose swaps the last two axes, so each key becomes a column. Batch and head stay where they are.
    zh: 转置交换最后两个轴，于是每个键都变成一列。批量轴和头轴不动。
    expect:
      - {shape: [1, 2, 2, 3]}
      - {at: "head=0", value: [[1, 0, 3], [0, 1, 4]]}
  - step: ":scores"
    en: >-
      [B, h, Lq, d] × [B, h, d, Lk] gives [B, h, Lq, Lk]. Each number is one query times one key, summed over d:
      in head 0, [1, 2] · [3, 4] = 3 + 8 = 11. Each head is multiplied on its own.
    zh: >-
      [B, h, Lq, d] × [B, h, d, Lk] 得到 [B, h, Lq, Lk]。每个数都是一个查询与一个键逐项相乘再求和：在第 0 个头里，[1, 2] · [3, 4] = 3 + 8 = 11。各个头分别计算。
    expect:
      - {shape: [1, 2, 2, 3]}
      - {at: "head=0", value: [[1, 0, 3], [1, 2, 11]]}
      - {at: "head=1", value: [[1, 0, 2], [3, 4, 0]]}
