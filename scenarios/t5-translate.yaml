title:
  en: T5 translates an English sentence into German
  zh: T5 把一句英语译成德语
model:
  pretrained: google-t5/t5-small  # 240 MB, downloaded on the first run
inputs:
  input_ids: {text: "translate English to German: The house is wonderful."}
  decoder_input_ids: {text: "Das Haus ist wunderbar."}  # fed shifted by one, after the start token
check:
  causal: decoder_input_ids
  padding: {input_ids: attention_mask}
