# Needs the `hf` extra, and downloads 350 MB once.
title:
  en: distilgpt2 continues a sentence, with its cache
  zh: distilgpt2 借助缓存续写一句话
model: {pretrained: distilbert/distilgpt2}
inputs:
  input_ids: {text: The cat sat on the}
generate: {max_tokens: 5}
notes:
  - en: >-
      The first call reads the whole prompt and fills the cache. Each later call reads one token, and costs
      only one more key and value than the call before.
    zh: 第一次调用读入整段提示并填好缓存。之后每次调用只读一个词元，只比上一次多一个键和一个值的计算量。
    expect:
      - {result: generation.1.multiply_adds, below: {result: generation.0.multiply_adds}}
      - {result: measured.work_curvature, value: 0}
