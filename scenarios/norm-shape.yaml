# Any other length raises: trace run norm-shape --run positions --set "inputs.tgt=[[1, 2], [1, 2]]"
title:
  en: A norm over positions lets the future leak in
  zh: 跨位置做归一化，会泄露后面的词元
model:
  class: Transformer
  args: {vocab_size: 10, num_hiddens: 4, num_heads: 2, ffn_num_hiddens: 8, num_layers: 1}
inputs:
  src: [[4, 9, 6], [4, 9, 6]]
  tgt: [[1, 7, 3], [1, 7, 8]]  # the samples differ only in their last token
check:
  causal: tgt
runs:
  features:
    notes:
      - step: decoder.dense
        en: The two samples differ only in their last target token. With a norm over each position's features, the earlier logits are equal.
        zh: 两个样本只有最后一个目标词元不同。只对每个位置的特征做归一化时，前面各位置的 logits 完全相同。
        expect: {at: "batch=0, position=:2", equals: {at: "batch=1, position=:2"}}
  positions:
    model.args.norm_shape: [3, 4]
    notes:
      - step: decoder.blks.block0.addnorm1
        en: >-
          norm_shape=[length, width], like [100, 24], takes one mean and one variance over all positions. Its weight has
          that shape too, so no other length fits.
        zh: norm_shape=[长度, 宽度]（例如 [100, 24]）会在所有位置上共用一个均值和一个方差。它的权重也是这个形状，所以换一个长度就不能用了。
        expect:
          - {step: "decoder.blks.block0.addnorm1:residual", at: "batch=0, position=0", equals: {at: "batch=1, position=0"}}
          - {at: "batch=0, position=0", differs: {at: "batch=1, position=0"}}
          - {step: "decoder.blks.block0.addnorm1.ln:weight", shape: [3, 4]}
      - step: decoder.dense
        en: So the last token moves the first position's logits, although the causal mask is right.
        zh: 于是，尽管因果掩码没有错，最后一个词元还是改变了第一个位置的 logits。
        expect:
          - {step: "decoder.blks.block0.attention1.attention:weights", masked: causal}
          - {at: "batch=0, position=0", differs: {at: "batch=1, position=0"}, tolerance: 0.001}
