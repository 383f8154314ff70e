# See where the two part: trace diff position-quirk
title:
  en: The book's decoder gives every new token position 0
  zh: 书中的解码器让每个新词元都处在位置 0
model:
  class: Transformer
  args: {vocab_size: 20, num_hiddens: 8, num_heads: 2, ffn_num_hiddens: 16, num_layers: 2}
inputs:
  src: [[4, 9, 6, 2]]
  tgt: [[1, 7, 3, 5]]
generate: {method: cached, forced: true}
check:
  causal: tgt
runs:
  correct:
    notes:
      - step: decoder.pos_encoding#2:encoding
        en: The second token gets the encoding of position 1, so decoding token by token equals the parallel pass.
        zh: 第二个词元得到位置 1 的编码，所以逐词元解码与并行计算的结果相同。
        expect:
          - {differs: "decoder.pos_encoding:encoding"}
          - {result: measured.logit_gap, below: 1e-5}
  quirk:
    model.args.quirks: position-zero
    notes:
      - step: decoder.pos_encoding#2:encoding
        en: >-
          The decoder sees one token and takes it for the first, so position 0 is added again. The first token's
          logits are right; from here on they are not those that training saw.
        zh: 解码器只看到一个词元，就把它当成第一个，于是又加上了位置 0 的编码。第一个词元的 logits 是对的，从这里开始就与训练时不同了。
        expect:
          - {equals: "decoder.pos_encoding:encoding"}
          - {step: decoder.dense, equals: {step: decoder.dense, run: correct}}
          - {result: measured.logit_gap, above: 0.01}
