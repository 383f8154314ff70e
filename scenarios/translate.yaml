# Another sentence:       trace run translate --set inputs.src.text="my big dog follows the green frog ."
# Train the model again:  trace train translate
title:
  en: A trained model translates English into French, token by token
  zh: 训练好的模型把英语逐个词元地译成法语
model:
  class: Transformer
  weights: weights/translate.safetensors
inputs:
  src: {text: the small black cat sees a red ball .}
generate: {}
check:
  causal: tgt
  padding: {src: valid_lens}
train: {epochs: 10}
notes:
  - en: >-
      The model has learnt a small grammar: animals, a few things, sizes, colours and a dozen verbs.
      Any other word becomes <unk>.
    zh: 模型学的是一套很小的语法：动物、几样物品、大小、颜色和十几个动词。其他词都会变成 <unk>。
  - step: encoder
    en: The encoder runs once. Every token of the translation reads this same output.
    zh: 编码器只运行一次，译文的每个词元读的都是这同一个输出。
  - step: decoder.blks.block1.attention2.attention:weights
    en: >-
      One new query against the source words. Follow this row from token to token: it moves to the word being
      translated, and steps back for a colour, which French puts after the noun.
    zh: 一个新的查询对应源句的所有词。逐个词元看这一行：它总是移到正在翻译的词上；遇到颜色词会往回看，因为法语把颜色放在名词后面。
    expect: {rows_sum_to: 1}
