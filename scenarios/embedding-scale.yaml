title:
  en: ×√d makes embeddings far larger than positions
  zh: 乘以 √d 后，词嵌入远大于位置编码
model:
  class: TransformerEncoder
  args: {vocab_size: 200, num_hiddens: 24, num_heads: 8, ffn_num_hiddens: 48, num_layers: 1}
inputs:
  X: {arange: [2, 100], dtype: int64}  # every token once
notes:
  - step: embedding
    en: nn.Embedding starts with values of size 1 (root mean square), which already suits the positions.
    zh: nn.Embedding 的初始值大小（均方根）约为 1，本来就与位置编码相当。
    expect: {measure: rms, value: 1, tolerance: 0.03}
  - step: ":scaled_emb"
    en: Times √24, their size is about 4.9.
    zh: 乘以 √24 之后，大小约为 4.9。
    expect: {measure: rms, value: 4.9, tolerance: 0.15}
  - step: pos_encoding:encoding
    en: Sines and cosines have size 0.71. So the factor does not put the two on one scale; it makes the tokens about 7 times as loud.
    zh: 正弦和余弦的大小是 0.71。所以这个因子并没有让两者处在同一量级，反而让词嵌入大约是位置编码的 7 倍。
    expect:
      - {measure: rms, value: 0.7071, tolerance: 1e-3}
      - {measure: rms, times: 7, equals: {step: ":scaled_emb", measure: rms}, tolerance: 0.2}
