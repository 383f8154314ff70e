title:
  en: Embedding looks up one row for each token
  zh: Embedding：为每个词元查出一行向量
model:
  class: torch.nn:Embedding
  args: {num_embeddings: 4, embedding_dim: 3}
  weights:
    weight: [[0, 1, 2], [10, 11, 12], [20, 21, 22], [30, 31, 32]]
inputs:
  input: {values: [[3, 1, 3], [0, 2, 1]], axes: [batch, position]}
notes:
  - step: ":embedding"
    en: Nothing is computed. Token 3 gets row 3 of the table, so [B, L] becomes [B, L, d_model].
    zh: 这里没有任何计算。词元 3 取出表的第 3 行，于是 [B, L] 变成 [B, L, d_model]。
    expect:
      - {shape: [2, 3, 3]}
      - {at: "batch=0", value: [[30, 31, 32], [10, 11, 12], [30, 31, 32]]}
  - step: ":embedding"
    en: A token gets the same row wherever it stands. That is why positions must be added.
    zh: 同一个词元无论出现在哪里，得到的都是同一行。所以还需要加上位置编码。
    expect: {at: "batch=0, position=0", equals: {at: "batch=0, position=2"}}
