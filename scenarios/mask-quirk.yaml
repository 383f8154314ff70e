# See where the two part: trace diff mask-quirk
title:
  en: The book's decoder is masked in train mode only
  zh: 书中的解码器只在 train 模式下加掩码
model:
  class: Transformer
  args: {vocab_size: 10, num_hiddens: 4, num_heads: 2, ffn_num_hiddens: 8, num_layers: 1, quirks: eval-unmasked}
inputs:
  src: [[4, 9, 6], [4, 9, 6]]
  tgt: [[1, 7, 3], [1, 7, 8]]  # the samples differ only in their last token
check:
  causal: tgt
runs:
  train:
    mode: train
    notes:
      - step: decoder.blks.block0.attention1.attention:weights
        en: The two samples differ only in their last target token. The causal mask hides it, so their earlier logits are equal.
        zh: 两个样本只有最后一个目标词元不同。因果掩码把它遮住了，所以前面各位置的 logits 完全相同。
        expect:
          - {masked: causal}
          - {step: decoder.dense, at: "batch=0, position=:2", equals: {at: "batch=1, position=:2"}}
  eval:
    mode: eval
    notes:
      - step: decoder.blks.block0.attention1.attention:weights
        en: In eval mode there is no mask. Given a whole target, the earlier positions read the last token, and their logits change with it.
        zh: eval 模式下没有掩码。如果一次输入整个目标序列，前面的位置就会读到最后一个词元，logits 也随之改变。
        expect:
          - {at: "query=:2, key=2", measure: max, above: 0.1}
          - {step: decoder.dense, at: "batch=0, position=:2", differs: {at: "batch=1, position=:2"}, tolerance: 0.001}
