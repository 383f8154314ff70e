title:
  en: The feed-forward network treats every position alike
  zh: 前馈网络对每个位置一视同仁
model:
  class: PositionWiseFFN
  args: {ffn_num_input: 4, ffn_num_hiddens: 4, ffn_num_outputs: 8}
  weights:
    dense1.weight:
      - [0.0336, 0.1130, -0.3063, 0.4771]
      - [-0.2043, 0.2148, -0.2774, 0.2155]
      - [-0.1847, 0.0449, -0.3454, -0.3507]
      - [0.1168, 0.2330, -0.1549, 0.2228]
    dense1.bias: [0.3793, 0.3294, -0.1541, 0.0368]
    dense2.weight:
      - [-0.35300, -0.39332, 0.28701, -0.034535]
      - [0.38852, -0.38515, -0.39982, -0.065256]
      - [-0.40756, -0.00013083, 0.19923, 0.26752]
      - [-0.099782, 0.055980, -0.42391, -0.048913]
      - [-0.057005, 0.21488, 0.24811, -0.33240]
      - [0.068557, -0.41339, -0.33388, -0.20628]
      - [-0.21272, 0.058841, -0.12252, -0.048725]
      - [0.48711, -0.038770, 0.39174, 0.47053]
    dense2.bias: [-0.3661, -0.3997, -0.1815, -0.2088, 0.2070, 0.1019, -0.4531, -0.0070]
inputs:
  X: {ones: [2, 3, 4], axes: [batch, position, feature]}
notes:
  - step: dense1
    en: Each input is all ones, so each number here is one row of weights added up, plus its bias.
    zh: 输入全是 1，所以这里的每个数就是一行权重之和再加上偏置。
    expect: {value: [0.6967, 0.2780, -0.9898, 0.4545], tolerance: 5e-4}
  - step: relu
    en: ReLU turns the third value, -0.99, into 0 and lets the positive ones through.
    zh: ReLU 把第三个值 -0.99 变成 0，正数则原样通过。
    expect:
      - {at: "feature=2", value: 0}
      - {value: [0.6967, 0.2780, 0, 0.4545], tolerance: 5e-4}
  - step: dense2
    en: All six positions give the same row, since one network is applied to each on its own. Only the last axis changed, from 4 to 8.
    zh: 六个位置得到完全相同的一行，因为同一个网络分别作用于每个位置。只有最后一个轴变了：从 4 变成 8。
    expect:
      - {shape: [2, 3, 8], rows: equal}
      - {value: [-0.7371, -0.2657, -0.3439, -0.2850, 0.0760, -0.0590, -0.6071, 0.5354], tolerance: 5e-4}
