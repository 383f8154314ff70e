title:
  en: LayerNorm gives each position mean 0 and variance 1
  zh: LayerNorm：让每个位置的均值为 0、方差为 1
model: {class: torch.nn:LayerNorm, args: {normalized_shape: 4}}
inputs:
  input: {values: [[[1, 1, 5, 5], [10, 10, 50, 50], [0, 6, 8, 14]]], dtype: float32, axes: [batch, position, feature]}
runs:
  fresh:
    notes:
      - step: ":layer_norm"
        en: "[1, 1, 5, 5] has mean 3 and deviation 2, so it becomes [-1, -1, 1, 1]. Ten times that row gives the same."
        zh: "[1, 1, 5, 5] 的均值是 3，标准差是 2，所以变成 [-1, -1, 1, 1]。把这一行放大十倍，结果还是一样。"
        expect: {at: "position=:2", value: [-1, -1, 1, 1], tolerance: 1e-4}
      - step: ":layer_norm"
        en: >-
          The variance divides by 4, not by 3. For [0, 6, 8, 14] the mean is 7 and the variance
          (49 + 1 + 1 + 49) / 4 = 25, so each distance from 7 is divided by 5.
        zh: 方差除以的是 4，而不是 3。[0, 6, 8, 14] 的均值是 7，方差是 (49 + 1 + 1 + 49) / 4 = 25，所以各数与 7 的差都除以 5。
        expect:
          - {at: "position=2", value: [-1.4, -0.2, 0.2, 1.4], tolerance: 1e-4}
          - {shape: [1, 3, 4]}
  trained:
    model.weights: {weight: [1, 2, 3, 4], bias: [0, 0, 0, 10]}
    notes:
      - step: ":layer_norm"
        en: Then each feature is multiplied by its own weight and moved by its own bias. The last one is 1×4 + 10 = 14.
        zh: 之后，每个特征再乘以各自的权重、加上各自的偏置。最后一个是 1×4 + 10 = 14。
        expect: {at: "position=0", value: [-1, -2, 3, 14], tolerance: 1e-4}
