"""Generation with Hugging Face models, token for token against their own `generate`."""

import json

import pytest
import torch
from scenario_files import in_empty_folder, refusal, run  # noqa: F401

from tracer.graph import ancestors
from tracer.read.tokens import tokens_along

transformers = pytest.importorskip("transformers")

COMMON = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WIDE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
MODELS = {
    "gpt2": ("GPT2LMHeadModel", WIDE | {"n_positions": 12}),
    "llama": ("LlamaForCausalLM", WIDE | {"intermediate_size": 8, "num_key_value_heads": 1}),
    "t5": ("T5ForConditionalGeneration", {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}),
    "rwkv": ("RwkvForCausalLM", {"hidden_size": 8, "num_hidden_layers": 2}),
    "mamba": (
        "MambaForCausalLM",
        {"hidden_size": 8, "num_hidden_layers": 1, "state_size": 2, "initializer_range": 1.0},
    ),
}
ONE = {"input_ids": [[5, 9, 7, 3]]}
PADDED = {"input_ids": [[0, 0, 8, 4], [5, 9, 7, 3]], "attention_mask": [[0, 0, 1, 1], [1, 1, 1, 1]]}
RIGHT = {"input_ids": [[8, 4, 0, 0], [5, 9, 7, 3]], "attention_mask": [[1, 1, 0, 0], [1, 1, 1, 1]]}


def saved(name, **config):
    """A tiny random model with this generation config, which is also in the folder `tiny`."""
    cls, args = getattr(transformers, MODELS[name][0]), MODELS[name][1]
    torch.manual_seed(0)
    model = cls(cls.config_class(**COMMON, **args, decoder_start_token_id=0)).eval()
    model.generation_config.update(**config)
    model.save_pretrained("tiny")
    return cls.from_pretrained("tiny", attn_implementation="eager")


def scenario(inputs, **generate):
    return json.dumps({"model": {"pretrained": "tiny"}, "inputs": inputs, "generate": generate})


def theirs(model, inputs, **options):
    torch.manual_seed(0)
    rows = model.generate(**{name: torch.tensor(value) for name, value in inputs.items()}, **options)
    rows = rows[:, 1 if model.config.is_encoder_decoder else len(inputs["input_ids"][0]) :].tolist()
    ends = torch.tensor(options.get("eos_token_id", model.generation_config.eos_token_id)).view(-1).tolist()
    return [row[: next((i for i, token in enumerate(row) if token in ends), None)] for row in rows]


def ours(trace):
    return [list(map(int, text.split())) for text in trace.meta["generated"]]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("config", "method"),
    [
        ({"repetition_penalty": 5.0}, "cached"),
        ({"no_repeat_ngram_size": 1, "eos_token_id": list(range(2, 64, 4))}, "uncached"),
        ({"do_sample": True, "temperature": 3.0, "top_p": 0.9}, "parallel"),
    ],
)
def test_the_generation_config_is_followed(name, config, method):
    model, inputs = saved(name, **config), ONE if name == "rwkv" else PADDED
    trace = run(scenario(inputs, max_tokens=4, method=method))
    assert ours(trace) == theirs(model, inputs, max_new_tokens=4)
    assert trace.meta["measured"]["logit_gap"] < 1e-4


@pytest.mark.parametrize(
    ("config", "generate", "options"),
    [
        ({}, {"temperature": 9, "max_tokens": 5}, {"do_sample": True, "temperature": 9.0, "top_k": 0}),
        ({}, {"temperature": 2, "top_k": 3, "max_tokens": 5}, {"do_sample": True, "temperature": 2.0, "top_k": 3}),
        ({"do_sample": True}, {"temperature": 0, "max_tokens": 5}, {"do_sample": False}),
        ({}, {"end": list(range(0, 64, 2)), "max_tokens": 5}, {"eos_token_id": list(range(0, 64, 2))}),
        ({"num_beams": 3}, {"beams": 1, "method": "cached", "max_tokens": 5}, {"num_beams": 1}),
        ({"max_new_tokens": 3}, {}, {}),
        ({}, {}, {}),  # which stops at the last position
    ],
)
def test_a_key_of_the_scenario_goes_over_the_config(config, generate, options):
    model = saved("gpt2", **config)
    expected = theirs(model, PADDED, **options, **{"max_new_tokens": 5} if generate else {})
    assert ours(run(scenario(RIGHT, **generate))) == expected


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_beam_search_traces_one_pass_over_its_result(name):
    model = saved(name, num_beams=3, repetition_penalty=2.0, eos_token_id=list(range(2, 64, 8)))
    trace = run(scenario(PADDED, max_tokens=5))
    assert ours(trace) == theirs(model, PADDED, max_new_tokens=5)
    assert trace.meta["measured"]["logit_gap"] < 1e-4
    assert "add `beams: 1`" in refusal(run, scenario(PADDED, method="cached"))


@pytest.mark.parametrize(("name", "inputs"), [("gpt2", PADDED), ("gpt2", RIGHT), ("mamba", PADDED)])
def test_a_forced_run_scores_no_padding(name, inputs):
    model, trace = saved(name), run(scenario(inputs, forced=True))
    alone = [model(torch.tensor([row])).logits[0] for row in ([8, 4], [5, 9, 7, 3])]
    assert ours(trace) == [logits.argmax(-1).tolist() for logits in alone]
    assert [entry["fed"] for entry in trace.meta["generation"]] == ["8", "4"]
    best = [entry["candidates"][0]["probability"] for entry in trace.meta["generation"]]
    assert best == pytest.approx(alone[0].softmax(-1).amax(-1).tolist(), abs=1e-5)


def test_each_call_has_its_tokens_and_its_probabilities():
    saved("gpt2", repetition_penalty=5.0, eos_token_id=None)
    trace = run(scenario(ONE, max_tokens=3))
    first, second, third = trace.meta["generation"]
    assert (third["top_call"], third["cache_length"], third["fed"]) == (3, 6, second["token"])
    assert trace["#3:probabilities"].value[0, third["id"]] == pytest.approx(third["candidates"][0]["probability"])
    assert trace["#3[logits]"].origin in ancestors([trace["#3:probabilities"]])
    assert {step.top_call for step in trace.steps if step.role == "op"} == {1, 2, 3}
    weights = trace["transformer.h.0.attn#3[1]"]
    assert tokens_along(trace, weights, 2) == [second["token"]]
    assert tokens_along(trace, weights, 3) == ["5", "9", "7", "3", first["token"], second["token"]]


def test_nan_chooses_no_token():
    model = saved("gpt2", do_sample=True)
    model.transformer.wpe.weight.data[5] = torch.nan
    model.save_pretrained("tiny")
    assert ours(run(scenario(ONE))) == theirs(model, ONE, max_new_tokens=2)


@pytest.mark.parametrize(
    ("config", "inputs", "generate", "words"),
    [
        ({"eos_token_id": None}, ONE, {"max_tokens": 10}, "outgrows the model's 12 positions after 9 new tokens"),
        ({}, {"input_ids": [[5, 64]]}, {}, "token id 64 is outside the vocabulary"),
        ({}, ONE | {"attention_mask": [[1, 1]]}, {}, "give it the shape of input_ids"),
        ({"dola_layers": "low"}, ONE, {}, "`generate` refuses"),
    ],
)
def test_what_cannot_be_generated_is_refused(config, inputs, generate, words):
    saved("gpt2", **config)
    assert words in refusal(run, scenario(inputs, **generate))


def saved_tokenizer(template):
    """One that puts <s> before plain text, as Llama's does."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["<pad>", "<s>", "</s>", "system", "user", "assistant", "hi", "there", *map(str, range(56))]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>", chat_template=template
    )
    tokenizer.save_pretrained("tiny")
    return tokenizer


TEMPLATE = (
    "<s> {% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
HI = {"role": "user", "content": "hi"}


@pytest.mark.parametrize(
    ("chat", "text"),
    [
        ("hi there", "<s> user hi there </s> assistant"),
        (["hi", "hi there"], "<s> user hi </s> assistant"),
        ([{"role": "system", "content": "there"}, HI], "<s> system there </s> user hi </s> assistant"),
        ([HI, {"role": "assistant", "content": "there"}], "<s> user hi </s> assistant there"),
    ],
)
def test_a_chat_goes_through_the_template(chat, text):
    model, tokenizer = saved("llama"), saved_tokenizer(TEMPLATE)
    trace = run(scenario({"input_ids": {"chat": chat}}, max_tokens=2))
    assert " ".join(trace.labels["input_ids#1"][0]).removeprefix("<pad> ") == text
    [row] = theirs(model, {"input_ids": [tokenizer.convert_tokens_to_ids(text.split())]}, max_new_tokens=2)
    assert trace.meta["generated"][0] == tokenizer.decode(row)


@pytest.mark.parametrize(
    ("template", "chat", "words"),
    [
        (None, "hi", "has no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "hi", "template refuses it: Roles must alternate"),
        (TEMPLATE, [], "it is empty"),
        (TEMPLATE, [{"role": "user"}], "content"),
    ],
)
def test_a_chat_that_cannot_be_used(template, chat, words):
    saved("llama"), saved_tokenizer(template)
    assert words in refusal(run, scenario({"input_ids": {"chat": chat}}))
