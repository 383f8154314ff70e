title:
  en: The book's cache holds inputs, not keys and values
  zh: 书中缓存的是块的输入，而不是键和值
model:
  class: Transformer
  args: {vocab_size: 10, num_hiddens: 4, num_heads: 2, ffn_num_hiddens: 8, num_layers: 1}
inputs:
  src: [[4, 9, 6]]
  tgt: [[1, 7, 3]]
generate: {method: cached, forced: true}
check:
  causal: tgt
runs:
  correct:
    notes:
      - step: decoder.blks.block0.attention1.W_k#3
        en: The cache holds the projected keys and values, so for the third token W_k works on one row.
        zh: 缓存里存的是投影之后的键和值，所以处理第三个词元时，W_k 只需计算一行。
        expect:
          - {shape: [1, 1, 4]}
          - {argument: "decoder.blks.block0#3:cache[keys]", after: true, shape: [1, 2, 3, 2]}
  quirk:
    model.args.quirks: cache-inputs
    notes:
      - step: decoder.blks.block0.attention1.W_k#3
        en: The book keeps the block's inputs, and projects all three again. The logits are the same, for more work.
        zh: 书中缓存的是块的输入，三行都要重新投影。logits 相同，计算量却更大。
        expect:
          - {shape: [1, 3, 4]}
          - {argument: "decoder.blks.block0#3:cache[key_values]", after: true, shape: [1, 3, 4]}
          - {step: decoder.dense#3, equals: {run: correct}}
          - {result: generation.2.multiply_adds, above: {result: generation.2.multiply_adds, run: correct}}
