title:
  en: GPT-2, a decoder alone, predicts each next token
  zh: GPT-2：只有解码器，逐个预测下一个词元
model:
  pretrained: distilbert/distilgpt2  # 350 MB, downloaded on the first run
inputs:
  input_ids: {text: "one, two, three, four,"}
check:
  causal: input_ids
