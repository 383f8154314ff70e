title:
  en: BERT, an encoder alone, fills in a hidden word
  zh: BERT：只有编码器，填出被遮住的词
model:
  pretrained: distilbert/distilbert-base-uncased  # 270 MB, downloaded on the first run
inputs:
  input_ids: {text: ["the [MASK] rises in the east.", "hello!"]}
check:
  padding: {input_ids: attention_mask}
