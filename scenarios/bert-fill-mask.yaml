title:
  en: BERT, an encoder alone, fills in a hidden word
  zh: BERT：只有编码器，填出被遮住的词
model:
  pretrained: distilbert/distilbert-base-uncased  # 270 MB, downloaded on the first run
inputs:
  input_ids: {text: ["she opened the [MASK] with a key.", "hello!"]}
check:
  padding: {input_ids: attention_mask}
notes:
  - step: distilbert.transformer.layer.0.attention[1]
    en: BERT has no causal mask, so the hidden word draws on the words after it too. Only the padding of the short sentence is hidden.
    zh: BERT 没有因果掩码，所以被遮住的词也能参考它后面的词。只有短句的填充部分会被屏蔽。
    expect:
      - {at: "batch=0, query=4, key=5:", measure: sum key, above: 0}
      - {step: "distilbert.transformer.layer.?.attention[1]", masked: [10, 4], rows_sum_to: 1}
  - step: vocab_projector
    en: At the position of [MASK], the best score goes to token 2341, "door".
    zh: 在 [MASK] 的位置上，得分最高的是第 2341 号词元 “door”。
    expect: {at: "batch=0, position=4", measure: argmax vocab, value: 2341}
