title:
  en: One encoder block, and how padding is hidden
  zh: 一个编码器块，以及如何屏蔽填充
model:
  class: EncoderBlock
  args: {num_hiddens: 24, num_heads: 8, ffn_num_hiddens: 48, norm_shape: [100, 24], dropout: 0.5, use_bias: false}
mode: eval
inputs:
  X: {ones: [2, 100, 24], axes: [batch, position, feature]}
  valid_lens: [3, 2]
check:
  padding: {X: valid_lens}
notes:
  - step: attention.attention:weights
    en: Only the first 3 keys of sample 0 and the first 2 of sample 1 get any weight. The keys are all alike, so they share it equally, 1/3 and 1/2 each.
    zh: 只有样本 0 的前 3 个键和样本 1 的前 2 个键得到权重。这些键完全相同，所以平分权重，各得 1/3 和 1/2。
    expect:
      - {shape: [2, 8, 100, 100], masked: valid_lens, rows_sum_to: 1}
      - {at: "batch=0, key=:3", value: 0.333333}
      - {at: "batch=1, key=:2", value: 0.5}
  - step: addnorm2
    en: The block keeps the shape of its input, so blocks can be stacked. All rows are equal, since nothing in a block tells one position from another.
    zh: 编码器块不改变输入的形状，因此可以层层堆叠。所有行都相同，因为块本身无法区分不同的位置。
    expect: {step: "", shape: [2, 100, 24], rows: equal}
