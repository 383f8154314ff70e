# As a picture: trace plot positional-encoding --positions -o positions.png
title:
  en: "Step 4: sines and cosines mark each position"
  zh: 第 4 步：用正弦和余弦标记每个位置
model: {class: PositionalEncoding, args: {num_hiddens: 4, max_len: 5000}}
inputs:
  X: {values: [[[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]], [[10, 10, 10, 10], [20, 20, 20, 20], [30, 30, 30, 30]]],
      dtype: float32, axes: [batch, position, feature]}
notes:
  - step: ":encoding"
    en: >-
      With 4 features, row p is [sin p, cos p, sin(p/100), cos(p/100)], since 10000^(2/4) = 100. The first pair turns
      quickly and the second slowly, like the hands of a clock.
    zh: 有 4 个特征时，第 p 行是 [sin p, cos p, sin(p/100), cos(p/100)]，因为 10000^(2/4) = 100。第一对变化快，第二对变化慢，就像钟表的指针。
    expect: {value: [[0, 1, 0, 1], [0.8415, 0.5403, 0.0100, 1.0000], [0.9093, -0.4161, 0.0200, 0.9998]], tolerance: 1e-4}
  - step: ":P"
    en: The table is made once for 5,000 positions, and only its first rows are used. Nothing in it is learnt.
    zh: 这张表一次算好 5,000 个位置，用的只是前几行。其中没有任何可学习的参数。
    expect:
      - {shape: [5000, 4]}
      - {at: "0=:3", equals: ":encoding"}
      - {parameters: "", value: 0}
  - step: ":encoded"
    en: Every sample gets the same rows added. The first sample was all 0, so it shows them as they are.
    zh: 每个样本加上的都是同样的几行。第一个样本原本全是 0，所以正好显示出位置编码本身。
    expect:
      - {shape: [2, 3, 4]}
      - {at: "batch=0", equals: ":encoding"}
      - {at: "batch=1, position=1", value: [20.8415, 20.5403, 20.0100, 21.0000], tolerance: 1e-4}
