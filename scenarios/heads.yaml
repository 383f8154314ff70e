title:
  en: view and transpose split the heads and merge them again
  zh: 用 view 和 transpose 拆分、合并注意力头
model: {class: "code/operations.py:Heads", args: {num_heads: 2}}
inputs:
  X:  # the tens are the position, the units the feature
    values: [[[10, 11, 12, 13], [20, 21, 22, 23], [30, 31, 32, 33]]]
    dtype: float32
    axes: [batch, position, feature]
runs:
  right:
    notes:
      - step: ":cut"
        en: view cuts each position's 4 features into 2 heads of 2. No number moves.
        zh: view 把每个位置的 4 个特征切成 2 个头，每个头 2 个特征。数的顺序没有变。
        expect:
          - {shape: [1, 3, 2, 2]}
          - {at: "position=0", value: [[10, 11], [12, 13]]}
      - step: ":heads"
        en: transpose brings the heads forward, to [B, h, L, d]. Head 0 now holds the first two features of every position.
        zh: transpose 把头轴移到前面，得到 [B, h, L, d]。现在第 0 个头拿到的是每个位置的前两个特征。
        expect:
          - {shape: [1, 2, 3, 2]}
          - {at: "head=0", value: [[10, 11], [20, 21], [30, 31]]}
      - step: ":merged"
        en: Merging takes the same steps backwards, transpose, contiguous and view, and gives X again.
        zh: 合并就是反过来做一遍：transpose、contiguous、view，结果又回到 X。
        expect: {shape: [1, 3, 4], equals: ":X"}
  scrambled:
    model.args.transpose: false
    notes:
      - step: ":scrambled"
        en: >-
          A view straight to [B, h, L, d] has the right shape and raises no error. But head 0 now takes the two halves
          of the first token for two positions.
        zh: 直接 view 成 [B, h, L, d]，形状是对的，也不会报错。但第 0 个头把第一个词元的前后两半当成了两个位置。
        expect:
          - {shape: [1, 2, 3, 2]}
          - {at: "1=0", value: [[10, 11], [12, 13], [20, 21]]}
