title:
  en: softmax turns each row of scores into weights
  zh: softmax：把每一行分数变成权重
inputs:
  input: {values: [[[0, 1, 2], [10, 11, 12], [5, 5, 5]]], dtype: float32, axes: [batch, query, key]}
runs:
  keys:
    model: {class: torch.nn:Softmax, args: {dim: -1}}
    notes:
      - step: ":softmax"
        en: exp of [0, 1, 2] is [1, 2.718, 7.389], which sums to 11.107. Dividing by that sum gives the first row.
        zh: "[0, 1, 2] 取 exp 得到 [1, 2.718, 7.389]，总和是 11.107。各项除以这个和，就是第一行。"
        expect:
          - {at: "query=0", value: [0.0900, 0.2447, 0.6652], tolerance: 1e-4}
          - {shape: [1, 3, 3], rows_sum_to: 1}
      - step: ":softmax"
        en: Only differences count. Adding 10 to a whole row changes nothing, and equal scores get equal weights.
        zh: 起作用的只是分数之间的差。整行加 10，结果不变；分数相同，权重就相同。
        expect:
          - {at: "query=1", equals: {at: "query=0"}}
          - {at: "query=2", value: 0.333333}
  queries:
    model: {class: torch.nn:Softmax, args: {dim: -2}}
    notes:
      - step: ":softmax"
        en: On the wrong axis the shape is the same, but the columns sum to 1. The first query is left with almost nothing.
        zh: 轴选错了，形状照样不变，但和为 1 的成了各列。第一个查询几乎分不到任何权重。
        expect:
          - {shape: [1, 3, 3]}
          - {measure: sum query, value: 1}
          - {at: "query=0", below: 0.001}
