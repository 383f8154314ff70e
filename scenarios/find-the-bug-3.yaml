title:
  en: "Find the bug: a classifier that changes its mind"
  zh: 找错误：答案会变的分类器
model:
  class: code/find_the_bug_3.py:Classifier
  args: {vocab: 20, width: 8, heads: 2}
inputs:
  ids: [[3, 9, 4, 12, 7], [5, 5, 16, 2, 11]]
notes:
  - en: >-
      This model has one mistake. There are 2 sentences of 5 tokens. What shape should the attention weights have?
      For the answer, run `trace check find-the-bug-3`.
    zh: 这个模型有一个错误。这里有 2 个句子，每句 5 个词元。注意力权重应该是什么形状？想看答案，请运行 `trace check find-the-bug-3`。
