title:
  en: "Find the bug: attention with the right shapes"
  zh: 找错误：形状全对的注意力
model:
  class: code/find_the_bug_1.py:SelfAttention
  args: {width: 8, heads: 2}
inputs:
  x: {randn: [2, 3, 8]}
notes:
  - en: >-
      This model has one mistake. Follow the axes of each step from `qkv` to `out`.
      For the answer, run `trace check find-the-bug-1`.
    zh: 这个模型有一个错误。从 `qkv` 到 `out`，逐步看清每个轴的含义。想看答案，请运行 `trace check find-the-bug-1`。
