title:
  en: GPT-2, a decoder alone, predicts each next token
  zh: GPT-2：只有解码器，逐个预测下一个词元
model:
  pretrained: distilbert/distilgpt2  # 350 MB, downloaded on the first run
inputs:
  input_ids: {text: "one, two, three, four,"}
check:
  causal: input_ids
notes:
  - step: transformer.h.0.attn[1]
    en: GPT-2 has only masked self-attention. In every layer, a token gives no weight to those that come after it.
    zh: GPT-2 只有带掩码的自注意力。在每一层里，词元都不会把权重分给它后面的词元。
    expect: {step: "transformer.h.?.attn[1]", masked: causal, rows_sum_to: 1}
  - step: lm_head
    en: One pass predicts the next token at every position. At the last one, the best score goes to token 1936, " five".
    zh: 一次前向传播会在每个位置上预测下一个词元。在最后一个位置，得分最高的是第 1936 号词元 “ five”。
    expect: {at: "position=-1", measure: argmax vocab, value: 1936}
