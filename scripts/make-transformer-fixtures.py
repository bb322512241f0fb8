#!/usr/bin/env python3
"""Writes tiny seeded ViT, RoBERTa, reranker and Llama models, and what transformers answers.

The example programs' tests read both from examples/pipelines/tests/fixtures. Each case lays its
keys over the JSON files of a model. Needs torch, torchvision and transformers.
"""

import math
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers as hf
from model_fixtures import FIXTURES, Edits, edited, rounded, write_cases
from PIL import Image

PACKAGES = ["transformers", "torch"]
ENCODER = {
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
QUERY = "the dog"
TEXTS = ["the cat sat", " a  cat <pad> sat", "the dog sat on the mat " * 4 + "cat"]
PROMPT = "the cat sat"
PROSE = "the dog sat on the mat.\nthe cat ran. " * 5
TEMPLATE = """{{ bos_token }}{% for message in messages %}
    {% if message.role != 'user' %}{{ raise_exception('not a user') }}{% endif %}
{{ message['role'].upper() }}: {{ message.content | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}>{% endif %}
"""


def shaken(model: hf.PreTrainedModel) -> hf.PreTrainedModel:
    """Gives the norms and biases values other than their ones and zeros."""
    for tensor in model.parameters():
        if tensor.dim() == 1:
            tensor += 0.2 * torch.randn_like(tensor)
    return model


def pieces(*special: str) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """A byte-level vocabulary for the test texts, and its merges."""
    merges = [("t", "h"), ("th", "e"), ("a", "t"), ("Ġ", "the"), ("Ġ", "c"), ("Ġc", "at")]
    words = [*special, *"ĠĊacdeghmnorst.:>UESR", *("".join(pair) for pair in merges)]
    return {word: i for i, word in enumerate(words)}, merges


def write(
    folder: Path, scratch: Path, cases: dict[str, Edits], run: Callable[[Path], Edits]
) -> None:
    answers = [
        {"name": name, "edits": edits, **run(edited(folder, edits, scratch))}
        for name, edits in cases.items()
    ]
    inputs = {"query": QUERY, "texts": TEXTS, "prompt": PROMPT, "prose": PROSE}
    write_cases(folder.with_suffix(".json"), PACKAGES, inputs, answers)


def vit(folder: Path, scratch: Path) -> None:
    labels = dict(enumerate(["ant", "bee", "cow", "doe", "eel"]))
    config = hf.ViTConfig(image_size=14, patch_size=4, id2label=labels, **ENCODER)
    shaken(hf.ViTForImageClassification(config)).save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": 14, "width": 14}).save_pretrained(folder)
    photo = Image.fromarray(torch.randint(256, (14, 14, 3), dtype=torch.uint8).numpy())
    photo.save(folder / "photo.png")
    tall = photo.resize((31, 50), Image.Resampling.BICUBIC)
    tall.save(folder / "tall.png")

    def run(path: Path) -> Edits:
        answers = hf.pipeline("image-classification", str(path))([photo, tall])
        named = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
        scores = [[photo[label] for label in labels.values()] for photo in named]
        return {"scores": rounded(torch.tensor(scores))}

    def processor(**keys: object) -> Edits:
        return {"preprocessor_config.json": keys}

    cases: dict[str, Edits] = {
        "as saved": {},
        "no qkv bias": {"config.json": {"qkv_bias": False, "layer_norm_eps": 0.1}},
        "own statistics": processor(image_mean=[0.4, 0.5, 0.6], image_std=0.25, size=14),
        "bicubic": processor(resample=3, rescale_factor=0.005),
        "not normalized": processor(do_normalize=False),
        "several labels": {"config.json": {"problem_type": "multi_label_classification"}},
        "regression": {"config.json": {"problem_type": "regression"}},
    }
    write(folder, scratch, cases, run)


def roberta(folder: Path, scratch: Path) -> None:
    """A reranker, whose encoder also embeds."""
    vocab, merges = pieces("<s>", "<pad>", "</s>", "<unk>", "<mask>")
    sizes = {"vocab_size": len(vocab), "max_position_embeddings": 26, "type_vocab_size": 1}
    config = hf.RobertaConfig(num_labels=1, **sizes, **ENCODER)
    shaken(hf.RobertaForSequenceClassification(config)).save_pretrained(folder)
    hf.RobertaTokenizer(vocab=vocab, merges=merges, model_max_length=24).save_pretrained(folder)

    def run(path: Path) -> Edits:
        tokenizer, model = (
            hf.AutoTokenizer.from_pretrained(path),
            hf.AutoModel.from_pretrained(path),
        )
        tokenizer.model_max_length = 24
        tokens = [tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS]
        means = torch.cat([model(**inputs).last_hidden_state.mean(1) for inputs in tokens])
        return {"embeddings": rounded(torch.nn.functional.normalize(means)), **scores(path)}

    xlm = {"model_type": "xlm-roberta", "architectures": ["XLMRobertaForSequenceClassification"]}

    def sentencepiece(config: Edits | None) -> Edits:
        """A file as XLM-R's own is written, which keeps every space. Its class does not."""
        words = [*list(vocab)[:5], "▁", "▁the", "▁cat", "▁dog", "▁sat", *"acdeghmnost"]
        file = {
            "normalizer": {"type": "Replace", "pattern": {"String": "dog"}, "content": "cat"},
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True},
            "model": {"type": "Unigram", "unk_id": 3, "vocab": [[word, -1.0] for word in words]},
        }
        return {"config.json": xlm, "tokenizer.json": file, "tokenizer_config.json": config}

    cases: dict[str, Edits] = {
        "as saved": {},
        "a space first": {"tokenizer_config.json": {"add_prefix_space": True}},
        "xlm": {
            "config.json": xlm,
            "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
        },
        "xlm's tokenizer": sentencepiece(
            {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": None}
        ),
        "xlm's, no space first": sentencepiece({"tokenizer_class": None}),
        "xlm's, with no config": sentencepiece(None),
    }
    write(folder, scratch, cases, run)


def scores(path: Path) -> Edits:
    tokenizer = hf.AutoTokenizer.from_pretrained(path)
    model = hf.AutoModelForSequenceClassification.from_pretrained(path)
    # With no config it has no limit, and the programs cut to RoBERTa's table of positions.
    tokenizer.model_max_length = min(tokenizer.model_max_length, 24)
    pairs = [tokenizer(QUERY, text, truncation=True, return_tensors="pt") for text in TEXTS]
    return {"scores": rounded(torch.cat([model(**pair).logits[0] for pair in pairs]))}


def reranker(folder: Path, scratch: Path) -> None:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "dog", "sat", "on", "mat"]
    sizes = {"vocab_size": len(words), "max_position_embeddings": 16}
    config = hf.BertConfig(num_labels=1, **sizes, **ENCODER)
    shaken(hf.BertForSequenceClassification(config)).save_pretrained(folder)
    vocab = {word: i for i, word in enumerate(words)}
    hf.BertTokenizer(vocab=vocab, model_max_length=16).save_pretrained(folder)
    untyped = ["input_ids", "attention_mask"]
    generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
    cases: dict[str, Edits] = {
        "as saved": {},
        "short": {"tokenizer_config.json": {"model_max_length": 6}},
        "cut at the start": {"tokenizer_config.json": {"truncation_side": "left"}},
        "no token types": {"tokenizer_config.json": {"model_input_names": untyped}},
        "distilled": {"tokenizer_config.json": {"tokenizer_class": "DistilBertTokenizer"}},
        "generic": {"tokenizer_config.json": generic},
        "generic, with types": {
            "tokenizer_config.json": {**generic, "model_input_names": [*untyped, "token_type_ids"]}
        },
    }
    write(folder, scratch, cases, scores)


def llama(folder: Path, scratch: Path) -> None:
    """In bf16 and in shards. It has every tensor, and each case uses those that it asks for."""
    vocab, merges = pieces("<unk>", "<s>", "</s>")
    config = hf.LlamaConfig(
        vocab_size=len(vocab),
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=6,
        max_position_embeddings=80,
        attention_bias=True,
        mlp_bias=True,
        initializer_range=0.25,
    )
    model = shaken(hf.LlamaForCausalLM(config))
    model.lm_head.weight.copy_(model.model.embed_tokens.weight)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="8KB")
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    hf.GPT2Tokenizer(vocab=vocab, merges=merges, chat_template=TEMPLATE, **names).save_pretrained(
        folder
    )

    def run(path: Path) -> Edits:
        tokenizer = hf.AutoTokenizer.from_pretrained(path)
        model = hf.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        messages = [{"role": "user", "content": PROMPT}]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

        def answer(ids: list[int]) -> list[int]:
            tokens = model.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False)
            new: list[int] = tokens[0, len(ids) :].tolist()
            ends = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
            return new[:-1] if new[-1] in ends else new

        ids = torch.tensor(tokenizer(PROSE, add_special_tokens=False)["input_ids"])
        windows = [window[None] for window in ids.split(80) if len(window) > 1]
        counts = [window.numel() - 1 for window in windows]
        losses = [model(window, labels=window).loss.item() for window in windows]
        return {
            "chat": (tokens := answer(chat)),
            "text": tokenizer.decode(tokens, skip_special_tokens=True),
            "raw": answer(tokenizer(PROMPT)["input_ids"]),
            "scored": sum(counts),
            "perplexity": math.exp(math.fsum(map(float.__mul__, losses, counts)) / sum(counts)),
        }

    def keys(**values: object) -> Edits:
        return {"config.json": values}

    llama3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama3 |= {"original_max_position_embeddings": 40, "rope_theta": 30.0}
    cases: dict[str, Edits] = {
        "as saved": {},
        "plain": keys(tie_word_embeddings=True, attention_bias=False, mlp_bias=False),
        "older keys": keys(rope_parameters=None, rope_theta=20, rms_norm_eps=0.01),
        "linear": keys(rope_parameters=None, rope_scaling={"type": "linear", "factor": 4.0}),
        "llama3": keys(rope_parameters={"rope_type": "llama3", **llama3}),
        "several ends": {"generation_config.json": {"eos_token_id": list(range(2, 12))}},
        "outer length": keys(
            rope_parameters={"rope_type": "llama3", **llama3}, original_max_position_embeddings=10
        ),
        "full layers": keys(layer_types=["full_attention"] * 2, sliding_window=4),
        "only for draws": {"generation_config.json": {"min_p": 0.2, "typical_p": 0.5}},
        "tokens in the map": {
            "tokenizer_config.json": {"bos_token": None, "eos_token": None},
            "special_tokens_map.json": {"bos_token": "<s>", "eos_token": {"content": "</s>"}},
        },
        "the map wins": {"special_tokens_map.json": {"bos_token": "<unk>"}},
        "a word as a token": {"tokenizer_config.json": {"bos_token": "at"}},
    }
    write(folder, scratch, cases, run)


def main() -> None:
    torch.set_grad_enabled(False)
    for make in [vit, roberta, reranker, llama]:
        torch.manual_seed(0)
        shutil.rmtree(FIXTURES / make.__name__, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            make(FIXTURES / make.__name__, Path(scratch))


if __name__ == "__main__":
    main()
