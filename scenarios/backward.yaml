title:
  en: "One training step: loss, gradients, update"
  zh: 一步训练：损失、梯度、更新
model:
  class: Transformer
  weights: weights/translate.safetensors
inputs:
  src: {text: [the cat sees a red ball ., my dog sleeps .]}
  # The first sentence says "verte" (green) where the model has learnt "rouge".
  tgt: {text: [le chat voit une balle verte ., mon chien dort .]}
loss: {kind: cross-entropy}
optimizer: {kind: sgd, lr: 0.1}
check:
  causal: tgt
  padding: {src: valid_lens}
notes:
  - step: ":next_tokens"
    en: >-
      Teacher forcing: the decoder is fed the true sentence, and each position is scored on the token that follows.
      Padding gets -100, which the loss leaves out.
    zh: 教师强制：把真实的句子输入解码器，每个位置按它后面的那个词元计分。填充位置记为 -100，不计入损失。
    expect:
      - {at: "0, :7", equals: {step: ":tgt", at: "0, 1:"}}
      - {at: "1, 5:", value: -100}
  - step: ":token_losses"
    en: >-
      -log of the probability given to the true next token. The largest is where the target says "verte" and the
      model expects "rouge".
    zh: 真实的下一个词元所得概率的负对数。最大的一项出现在目标写着 "verte"、而模型预期 "rouge" 的位置。
    expect: {at: "0", measure: argmax, value: 5}
  - step: decoder.dense
    en: >-
      The gradient of the logits is (probabilities - the true token's one-hot row) / tokens. So each row sums to 0,
      and padded positions get none.
    zh: logits 的梯度等于（概率 - 真实词元的独热向量）/ 词元数，所以每一行之和为 0，填充位置的梯度全为 0。
    expect:
      - {grad: true, rows_sum_to: 0}
      - {grad: true, at: "1, 5:", value: 0}
  - step: decoder.dense:bias#2
    en: The weight after the update, which is the weight before it minus 0.1 × its gradient.
    zh: 更新后的权重，等于更新前的权重减去 0.1 × 它的梯度。
    expect: {differs: "decoder.dense:bias"}
