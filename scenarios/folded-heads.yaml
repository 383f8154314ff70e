title:
  en: The book folds the heads into the batch axis
  zh: 书中把注意力头并进了批量轴
model:
  class: TransformerEncoder
  args: {vocab_size: 10, num_hiddens: 6, num_heads: 3, ffn_num_hiddens: 12, num_layers: 1}
inputs:
  X: [[4, 9, 6, 0], [7, 2, 0, 0]]
  valid_lens: [3, 2]
check:
  padding: {X: valid_lens}
notes:
  - step: blks.block0.attention.attention:weights
    en: One expects attention weights as (batch, head, query, key), here 2 samples and 3 heads.
    zh: 通常以为注意力权重的形状是 (批量, 头, 查询, 键)，这里是 2 个样本、3 个头。
    expect: {shape: [2, 3, 4, 4]}
  - step: ":folded_weights"
    en: >-
      The book keeps them as (6, 4, 4), sample by sample: maps 0 to 2 are the first sample's heads, and maps 3 to 5
      the second's. So the lengths [3, 2] must become [3, 3, 3, 2, 2, 2], with repeat_interleave and not with repeat.
    zh: >-
      书中保存的却是 (6, 4, 4)，按样本依次排列：第 0 到 2 张是第一个样本的各个头，第 3 到 5 张是第二个样本的。所以有效长度 [3, 2] 必须扩展成 [3, 3, 3, 2, 2, 2]，要用 repeat_interleave，不能用 repeat。
    expect:
      - {shape: [6, 4, 4], masked: [3, 3, 3, 2, 2, 2]}
      - {at: "0=3:", equals: {step: "blks.block0.attention.attention:weights", at: "batch=1"}}
