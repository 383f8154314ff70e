# Draw again: trace run sampling --set generate.temperature=2
title:
  en: Temperature and top-k turn logits into a draw
  zh: 温度和 top-k 把 logits 变成一次抽样
model:
  class: Transformer
  weights: weights/translate.safetensors
inputs:
  src: {text: the cat sees a red ball .}
generate: {temperature: 4, top_k: 3, max_tokens: 10}
check:
  causal: tgt
  padding: {src: valid_lens}
notes:
  - step: ":scores"
    en: The logits divided by the temperature. Above 1 this brings them closer, so unlikely tokens get their chance.
    zh: logits 除以温度。温度大于 1 时它们彼此靠近，可能性小的词元也有了机会。
    expect: {measure: std, below: {step: ":last_logits", measure: std}}
  - step: ":probabilities"
    en: All but the 3 likeliest of the 60 tokens are set to -inf and get probability 0. The seed decides the draw.
    zh: 60 个词元中，除了最可能的 3 个，其余都被设为 -inf，概率为 0。抽中哪一个由随机种子决定。
    expect:
      - {rows_sum_to: 1}
      - {measure: zeros, value: 0.95}
