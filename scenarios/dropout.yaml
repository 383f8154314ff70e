title:
  en: Dropout zeroes values in training only
  zh: Dropout：只在训练时把一些值置为 0
model: {class: torch.nn:Dropout, args: {p: 0.5}}
inputs:
  input: {values: [[[1, 1, 1, 1, 1, 1, 1, 1], [3, 3, 3, 3, 3, 3, 3, 3]]], dtype: float32, axes: [batch, position, feature]}
runs:
  train:
    mode: train
    notes:
      - step: ":dropout"
        en: >-
          Each value is dropped with probability 0.5. Those that stay are divided by 1 − 0.5, so 1 becomes 2 and
          3 becomes 6, which makes up for the dropped ones.
        zh: 每个值都以 0.5 的概率被丢弃。留下的值要除以 1 − 0.5，于是 1 变成 2，3 变成 6，以补偿被丢弃的部分。
        expect:
          - {shape: [1, 2, 8]}
          - {measure: min feature, value: [0, 0]}
          - {measure: max feature, value: [2, 6]}
  eval:
    mode: eval
    notes:
      - step: ":dropout"
        en: In eval mode nothing is dropped and nothing is rescaled.
        zh: 在 eval 模式下，既不丢弃，也不缩放。
        expect: {equals: ":input"}
