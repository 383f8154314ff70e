# The arithmetic, part by part: trace params parameter-count
title:
  en: The small encoder has 33,360 parameters, not 33,552
  zh: 小编码器有 33,360 个参数，而不是 33,552 个
model:
  class: Transformer
  args: {vocab_size: 200, num_hiddens: 24, num_heads: 8, ffn_num_hiddens: 48, num_layers: 2, norm_shape: [100, 24]}
inputs:
  src: {randint: [1, 100], high: 200}
  tgt: {randint: [1, 100], high: 200}
runs:
  no-bias:
    notes:
      - step: encoder.blks.block0
        en: The book's attention has no biases, so it has 4 × 24 × 24 = 2,304 parameters, and a block has 14,280.
        zh: 书中的注意力不带偏置，所以有 4 × 24 × 24 = 2,304 个参数，一个块有 14,280 个。
        expect:
          - {parameters: encoder.blks.block0.attention, value: 2304}
          - {parameters: encoder.blks.block0, value: 14280}
      - en: The encoder has 4,800 + 2 × 14,280 = 33,360 parameters and the decoder 52,568, which makes 85,928.
        zh: 编码器有 4,800 + 2 × 14,280 = 33,360 个参数，解码器有 52,568 个，合计 85,928 个。
        expect:
          - {parameters: encoder, value: 33360}
          - {parameters: decoder, value: 52568}
          - {parameters: "", value: 85928}
  bias:
    model.args.use_bias: true
    notes:
      - en: The counts 14,376 and 33,552 hold only with attention biases, which add 4 × 24 = 96 to each block.
        zh: 只有注意力带偏置时才是 14,376 和 33,552：偏置让每个块多出 4 × 24 = 96 个参数。
        expect:
          - {parameters: encoder.blks.block0, value: 14376}
          - {parameters: encoder, value: 33552}
