title:
  en: The encoder, from token ids to one vector per position
  zh: 编码器：从词元索引到每个位置的向量
model:
  class: TransformerEncoder
  args: {vocab_size: 200, num_hiddens: 24, num_heads: 8, ffn_num_hiddens: 48, num_layers: 2,
         norm_shape: [100, 24], dropout: 0.5, use_bias: false}
mode: eval
inputs:
  X: {ones: [2, 100], dtype: int64}
  valid_lens: [3, 2]
check:
  padding: {X: valid_lens}
notes:
  - step: embedding
    en: Every token is id 1, so every position looks up the same row of the table.
    zh: 每个词元的索引都是 1，所以每个位置查到的都是嵌入表的同一行。
    expect: {shape: [2, 100, 24], rows: equal}
  - step: ":scaled_emb"
    en: The embedding is multiplied by √24 = 4.899. The rows are still all equal.
    zh: 词嵌入乘以 √24 = 4.899。各行仍然完全相同。
    expect: {equals: {step: embedding, times: 4.8989795}, rows: equal}
  - step: pos_encoding
    en: Only now do the rows differ, because each position adds its own sines and cosines. The two samples are still the same.
    zh: 到这里各行才变得不同，因为每个位置都加上了各自的正弦和余弦值。两个样本之间仍然相同。
    expect: {at: "batch=0", rows: differ, equals: {at: "batch=1"}}
  - step: ":folded_weights"
    en: Each block's attention weights are kept as (16, 100, 100), which is 2 samples × 8 heads, sample by sample. Keys past the valid length get 0.
    zh: 每个块的注意力权重保存为 (16, 100, 100)，即 2 个样本 × 8 个头，按样本依次排列。超出有效长度的键权重为 0。
    expect: {step: ":folded_weights*", shape: [16, 100, 100], masked: valid_lens, rows_sum_to: 1}
  - step: ""
    en: Each token id has become a vector of 24 features.
    zh: 每个词元索引都变成了一个 24 维的向量。
    expect: {shape: [2, 100, 24]}
