title:
  en: "Step 1: attention is a weighted mean of the values"
  zh: 第 1 步：注意力就是对值加权平均
model: DotProductAttention
inputs:
  queries: {values: [[[0, 0, 0, 0], [2, 0, 0, 0], [0, 20, 0, 0]]], dtype: float32, axes: [batch, query, feature]}
  keys: {values: [[[1, 0, 0, 0], [0, 1, 0, 0], [9, 9, 9, 9]]], dtype: float32, axes: [batch, key, feature]}
  values: {values: [[[10, 0], [0, 10], [99, 99]]], dtype: float32, axes: [batch, key, feature]}
  mask: {values: [[[true, true, false]]]}
notes:
  - step: ":scores"
    en: Q Kᵀ / √4. The second query and the first key give 2×1 / 2 = 1.
    zh: Q Kᵀ / √4。第二个查询与第一个键得到 2×1 / 2 = 1。
    expect: {value: [[0, 0, 0], [1, 0, 9], [0, 10, 90]]}
  - step: ":weights"
    en: The third key is masked, so it gets nothing. The first query has no favourite, the second leans, the third is sure.
    zh: 第三个键被屏蔽，所以权重为 0。第一个查询没有偏好，第二个有所偏向，第三个几乎只看一个键。
    expect: {value: [[0.5, 0.5, 0], [0.7311, 0.2689, 0], [0, 1, 0]], tolerance: 1e-4}
  - step: ":context"
    en: Each query takes that mix of the values, as in 0.5 × [10, 0] + 0.5 × [0, 10] = [5, 5]. The result is as wide as a value.
    zh: 每个查询按这些权重混合各个值，例如 0.5 × [10, 0] + 0.5 × [0, 10] = [5, 5]。结果的宽度与值的宽度相同。
    expect: {shape: [1, 3, 2], value: [[5, 5], [7.311, 2.689], [0, 10]], tolerance: 1e-3}
