title:
  en: LayerNorm works along rows, BatchNorm along columns
  zh: 层归一化按行计算，批归一化按列计算
mode: train  # in eval mode, BatchNorm would use its running statistics
inputs:
  input: {values: [[1, 2], [2, 3]], dtype: float32, axes: [batch, feature]}
runs:
  layer-norm:
    model: {class: torch.nn:LayerNorm, args: {normalized_shape: 2}}
    notes:
      - step: ""
        en: Each row, one sample, gets mean 0 and variance 1, so [1, 2] and [2, 3] both become [-1, 1]. No sample depends on another.
        zh: 每一行（一个样本）都被调整为均值 0、方差 1，所以 [1, 2] 和 [2, 3] 都变成 [-1, 1]。样本之间互不影响。
        expect:
          - {value: [[-1, 1], [-1, 1]], tolerance: 1e-4}
          - {measure: mean feature, value: 0}
  batch-norm:
    model: {class: torch.nn:BatchNorm1d, args: {num_features: 2}}
    notes:
      - step: ""
        en: Each column, one feature, gets mean 0 and variance 1 across the batch, so a sample's result depends on the other samples.
        zh: 每一列（一个特征）在整个批量上被调整为均值 0、方差 1，所以一个样本的结果取决于其他样本。
        expect:
          - {value: [[-1, -1], [1, 1]], tolerance: 1e-4}
          - {measure: mean batch, value: 0}
