title:
  en: One model and one input, in eval mode and in train mode
  zh: 同一个模型、同一份输入：eval 模式与 train 模式
model:
  class: Transformer
  args: {vocab_size: 200, num_hiddens: 24, num_heads: 8, ffn_num_hiddens: 48, num_layers: 2,
         dropout: 0.5, use_bias: false, quirks: d2l}
inputs:
  src: {randint: [2, 10], low: 4, high: 200}
  tgt: {randint: [2, 10], low: 4, high: 200}
  valid_lens: [3, 2]
check:
  causal: tgt
  padding: {src: valid_lens}
runs:
  eval:
    mode: eval
    notes:
      - step: encoder.pos_encoding.dropout
        en: In eval mode every dropout passes its input through unchanged.
        zh: 在 eval 模式下，每个 dropout 都让输入原样通过。
        expect: {step: "*.dropout", equals: "*.dropout:input"}
      - step: decoder.blks.block0.attention1.attention:weights
        en: The book's decoder has no causal mask in eval mode. Given a whole target, the first position sees the later ones.
        zh: 书中的解码器在 eval 模式下没有因果掩码。如果一次输入整个目标序列，第一个位置就能看到后面的词元。
        expect: {at: "2=0, 3=1:", measure: max, above: 0.1}
  train:
    mode: train
    loss: {kind: cross-entropy}
    optimizer: {kind: sgd, lr: 0.1}
    notes:
      - step: encoder.pos_encoding.dropout
        en: The two runs part here. In train mode, dropout zeroes about half of the values and doubles the rest.
        zh: 两次运行从这里开始不同。在 train 模式下，dropout 把大约一半的值置为 0，其余的乘以 2。
        expect:
          - {step: "encoder.pos_encoding.dropout:input", equals: {run: eval}}
          - {measure: zeros, value: 0.5, tolerance: 0.1}
          - {differs: {run: eval}}
      - step: decoder.blks.block0.attention1.attention:weights
        en: The whole target goes in at once, and the causal mask keeps each position from seeing later ones.
        zh: 整个目标序列一次性输入，因果掩码让每个位置都看不到后面的词元。
        expect: {step: "decoder.*.attention1.attention:weights", masked: causal, rows_sum_to: 1}
      - step: decoder.blks.block0.attention2.attention:weights
        en: The source's padding is hidden in both modes.
        zh: 在两种模式下，源序列的填充都会被屏蔽。
        expect:
          - {masked: valid_lens}
          - {run: eval, masked: valid_lens}
      - step: ":loss"
        en: The logits are scored against the true next tokens. Every weight gets a gradient, and moves against it.
        zh: 用真实的下一个词元给 logits 计分。每个权重都得到梯度，并沿梯度的反方向更新。
        expect:
          - {result: measured.with_gradient, value: 64}
          - {result: measured.updated, value: 64}
          - {result: measured.saved_bytes, above: 0}
  generate:
    mode: eval
    model.args.quirks: none
    inputs.tgt: [[1], [1]]
    generate: {max_tokens: 10}
    notes:
      - step: decoder.blks.block0.attention1.attention#10:weights
        en: >-
          Inference as it is really done, with the same weights and without the book's quirks. The target is
          unknown, so it is made one token per call: the tenth is one query against ten keys.
        zh: 真正的推理是这样做的（权重相同，但关掉了书中代码的三处特殊写法）。目标序列未知，只能每次调用生成一个词元：第十个词元是一个查询对十个键。
        expect:
          - {shape: [2, 8, 1, 10]}
          - {result: measured.work_curvature, value: 0}
