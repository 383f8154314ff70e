title:
  en: Neither -1e9 nor -1e6 fits float16
  zh: -1e9 和 -1e6 都超出了 float16 的范围
model: code/half_mask.py:HalfMask
inputs:
  scores: {values: [[1, 1, 5], [2, 0, 3]], dtype: float16, axes: [query, key]}
  hidden: {values: [false, false, true], axes: [key]}
  fills: {values: [-1e9, -1e6, -65504], dtype: float32}
notes:
  - step: ":in_float16"
    en: float16 ends at -65,504. Converted to it, the usual -1e9 and the book's -1e6 both overflow to -inf.
    zh: float16 最小只能表示 -65,504。常用的 -1e9 和书中的 -1e6 转成 float16 后，都会溢出成 -inf。
    expect:
      - {at: "0=:2", below: -1e30}
      - {at: "0=2", value: -65504}
  - step: ":refused"
    en: masked_fill does not convert them, but raises an error. Of the three, it takes only -65,504.
    zh: masked_fill 不会做这种转换，而是直接报错。三个数里它只接受 -65,504。
    expect: {value: [1, 1, 0]}
  - step: ":weights"
    en: -inf works in float16 too, and gives the hidden key a weight of exactly 0.
    zh: -inf 在 float16 中同样可用，被屏蔽的键权重正好为 0。
    expect:
      - {dtype: float16}
      - {at: "key=2", value: 0}
      - {at: "query=0", value: [0.5, 0.5, 0]}
