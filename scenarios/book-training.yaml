# The book's run, on Tatoeba's English-French pairs from www.manythings.org/anki:
#   trace train book-training --set train.pairs=fra.txt
# `trace run book-training` traces one such step, on random tokens.
title:
  en: The book's training settings
  zh: 书中的训练设置
model:
  class: Transformer
  args: {vocab_size: 200, num_hiddens: 32, num_heads: 4, ffn_num_hiddens: 64, num_layers: 2, dropout: 0.1}
mode: train
inputs:
  src: {randint: [2, 10], high: 200}
  tgt: {randint: [2, 10], high: 200}
  valid_lens: [10, 4]
loss: {lengths: [10, 6]}
optimizer: {kind: adam, lr: 0.005}
check:
  causal: tgt
  padding: {src: valid_lens}
train:
  first: 600
  held_out: 0
  min_count: 2
  max_length: 10
  batch_size: 64
  lr: 0.005
  schedule: constant
  clip: 1
  epochs: 200
notes:
  - step: ":loss"
    en: >-
      An untrained model guesses among 200 tokens, so its loss is near ln 200 = 5.3 nats per token. The book prints
      this loss divided by its 10 positions: its 0.03 is 0.3 here.
    zh: 未经训练的模型在 200 个词元里乱猜，所以损失接近 ln 200 = 5.3 奈特/词元。书中打印的是这个损失再除以 10 个位置：书里的 0.03 就是这里的 0.3。
    expect: {value: 5.3, tolerance: 0.5}
