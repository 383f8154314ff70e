title:
  en: "Find the bug: a language model that learns too fast"
  zh: 找错误：学得太快的语言模型
model:
  class: code/find_the_bug_2.py:LanguageModel
  args: {vocab: 20, width: 8, heads: 2}
inputs:
  ids: [[3, 9, 4, 12, 7], [5, 5, 16, 2, 11]]
check:
  causal: ids
notes:
  - en: >-
      This model has one mistake. Look at the attention weights. Which of them should be 0?
      For the answer, run `trace check find-the-bug-2`.
    zh: 这个模型有一个错误。看看注意力权重：哪些本应是 0？想看答案，请运行 `trace check find-the-bug-2`。
