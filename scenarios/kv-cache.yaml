title:
  en: The key-value cache gives the same logits for less work
  zh: 键值缓存：logits 不变，计算量更少
model:
  class: Transformer
  args: {vocab_size: 20, num_hiddens: 8, num_heads: 2, ffn_num_hiddens: 16, num_layers: 2}
inputs:
  src: [[4, 9, 6, 2]]
  tgt: [[1]]
generate: {max_tokens: 6}
check:
  causal: tgt
runs:
  cached:
    generate.method: cached
    notes:
      - step: decoder.blks.block0.attention1.attention#6:weights
        en: The sixth token is one query against six keys. Five of them come from the cache.
        zh: 第六个词元只有一个查询，对应六个键，其中五个来自缓存。
        expect: {shape: [1, 2, 1, 6]}
      - en: Each token costs the same amount more than the one before, the price of one more key and value. That is linear.
        zh: 每个词元都比上一个多出同样多的计算，也就是多一个键和一个值的代价。这就是线性增长。
        expect:
          - {result: measured.work_growth, above: 0}
          - {result: measured.work_curvature, value: 0}
          - {result: measured.logit_gap, below: 1e-5}
  uncached:
    generate.method: uncached
    notes:
      - step: decoder.blks.block0.attention1.attention#6:weights
        en: Without the cache all six rows are computed again, and only the last is new.
        zh: 没有缓存时六行都要重新计算，而只有最后一行是新的。
        expect:
          - {shape: [1, 2, 6, 6]}
          - {at: "query=5", equals: {step: "decoder.blks.block0.attention1.attention#6:weights", run: cached, at: "query=0"}}
      - en: The work grows far faster, and its steps grow too. That is quadratic.
        zh: 计算量增长得快得多，而且增量本身也在变大。这就是平方级增长。
        expect:
          - {result: measured.work_growth, above: {result: measured.work_growth, run: cached, times: 10}}
          - {result: measured.work_curvature, above: 0}
          - {result: measured.logit_gap, below: 1e-5}
  parallel:
    generate.method: parallel
    notes:
      - step: decoder.dense
        en: >-
          One masked pass over the finished sequence gives the logits of both other runs, to 1e-5. Training can work
          this way because it knows the sequence beforehand.
        zh: 对完整序列做一次带掩码的计算，得到的 logits 与另外两次运行相差不到 1e-5。训练能这样做，是因为它事先就知道整个序列。
        expect:
          - {equals: {step: decoder.dense#6, run: uncached}, tolerance: 1e-5}
          - {at: "position=5:", equals: {step: decoder.dense#6, run: cached}, tolerance: 1e-5}
          - {result: measured.logit_gap, below: 1e-5}
