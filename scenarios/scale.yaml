title:
  en: Dividing by √d keeps the softmax soft
  zh: 除以 √d，softmax 才不会过于尖锐
model: code/operations.py:Scale
runs:
  by-hand:
    inputs:
      Q: {values: [[[2, 2, 2, 2], [1, 0, 1, 0]]], dtype: float32, axes: [batch, query, head_dim]}
      K: {values: [[[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, -1, 0]]], dtype: float32, axes: [batch, key, head_dim]}
    notes:
      - step: ":scaled"
        en: Here d is 4, so every score is halved, and [8, 4, 0] becomes [4, 2, 0]. The shape is kept.
        zh: 这里 d 是 4，所以每个分数都减半，[8, 4, 0] 变成 [4, 2, 0]。形状不变。
        expect:
          - {step: ":scores", value: [[8, 4, 0], [2, 1, 0]]}
          - {shape: [1, 2, 3], value: [[4, 2, 0], [1, 0.5, 0]]}
      - step: ":weights"
        en: The first query gives its second key 12% of its attention. Without the division that key would get 2%.
        zh: 第一个查询把 12% 的注意力分给第二个键。如果不除，这个键只能得到 2%。
        expect:
          - {at: "query=0, key=1", value: 0.117, tolerance: 0.001}
          - {step: ":unscaled_weights", at: "query=0, key=1", value: 0.018, tolerance: 0.001}
  wide:
    inputs:
      Q: {randn: [1, 50, 64], axes: [batch, query, head_dim]}
      K: {randn: [1, 50, 64], axes: [batch, key, head_dim]}
    notes:
      - step: ":scaled"
        en: Why √d? A sum of 64 random products has a deviation of about √64 = 8. The division brings it back to about 1.
        zh: 为什么是 √d？64 个随机乘积之和的标准差约为 √64 = 8，除以 √d 之后又回到 1 左右。
        expect:
          - {step: ":scores", measure: std, value: 8, tolerance: 0.5}
          - {measure: std, value: 1, tolerance: 0.07}
      - step: ":weights"
        en: On average, a query's best key gets under a fifth of its attention. Without the division it takes over 70%.
        zh: 平均来看，一个查询分给得分最高的键的注意力不到五分之一。如果不除，这个键会独占 70% 以上。
        expect:
          - {measure: [max key, mean], below: 0.2}
          - {step: ":unscaled_weights", measure: [max key, mean], above: 0.7}
