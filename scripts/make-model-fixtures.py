#!/usr/bin/env python3
"""Writes tiny seeded models, and what sentence-transformers and timm answer with them.

The example programs' tests read both from examples/pipelines/tests/fixtures. Each case lays its
keys over the JSON files of a model, where null removes a file. Needs torch, sentence-transformers
and timm, whose versions go into the result.
"""

import shutil
import tempfile
from pathlib import Path

import timm
import torch
from model_fixtures import FIXTURES, Edits, edited, rounded, write_cases
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling
from timm.models._hub import save_for_hf
from transformers import BertConfig, BertModel, BertTokenizer

HIDDEN = 12
WORDS = (
    "[PAD] [UNK] [CLS] [SEP] [MASK] the The cat dog sat on mat cafe café 猫 ##猫 : find text [ ]"
)
TEXTS = ["the cat sat", "The café 猫猫", "cat [SEP] dog-mat", "the dog sat on the mat " * 3 + "cat"]
QUERY = "the dog"

POOLING = "1_Pooling/config.json"
SENTENCE = "sentence_bert_config.json"
MODEL = "config_sentence_transformers.json"
TOKENIZER = "tokenizer_config.json"
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"query": "find: ", "document": "text: ", "other": "the mat: "}


def modules(*paths: str) -> Edits:
    """A modules.json in the older spelling, with `paths` after the pooling."""
    listed = [
        {
            "idx": i,
            "name": str(i),
            "path": path,
            "type": "sentence_transformers.models." + (path[2:] or "Transformer"),
        }
        for i, path in enumerate(["", "1_Pooling", *paths])
    ]
    return {"modules.json": listed}


def flags(*names: str) -> Edits:
    """The older way to choose the pooling."""
    known = ["mean_tokens", "max_tokens", "cls_token", "lasttoken"]
    keys = {f"pooling_mode_{name}": name in names for name in known}
    return {POOLING: {"pooling_mode": None, **keys}}


def activation(name: str) -> Edits:
    return {**modules("2_Dense"), "2_Dense/config.json": {"activation_function": name}}


SENTENCE_CASES: dict[str, Edits] = {
    "as saved": {},
    **{f"{mode} pooling": {POOLING: {"pooling_mode": mode}} for mode in MODES},
    "a list of modes": {POOLING: {"pooling_mode": MODES[::-1]}},
    "the cls flag": flags("cls_token"),
    "the max flag": flags("max_tokens"),
    "no flag": flags(),
    "several flags": flags("mean_tokens", "max_tokens", "cls_token", "lasttoken"),
    "a mode beside a flag": {POOLING: {"pooling_mode": "max", "pooling_mode_cls_token": True}},
    "dense": modules("2_Dense"),
    "dense with no activation": activation("torch.nn.modules.linear.Identity"),
    "dense with relu": activation("torch.nn.modules.activation.ReLU"),
    "two dense layers": modules("2_Dense", "3_Normalize", "4_Dense", "5_Normalize"),
    "truncate_dim": {MODEL: {"truncate_dim": 5}},
    "query and document prompts": {MODEL: {"prompts": PROMPTS}},
    "a default prompt": {MODEL: {"prompts": PROMPTS, "default_prompt_name": "other"}},
    "only other prompts": {
        MODEL: {"prompts": {"passage": "text: "}, "default_prompt_name": "passage"}
    },
    "model_max_length": {TOKENIZER: {"model_max_length": 7}},
    "no model_max_length": {TOKENIZER: {"model_max_length": int(1e30)}},
    "max_seq_length": {TOKENIZER: {"model_max_length": 7}, SENTENCE: {"max_seq_length": 11}},
    "truncation_side": {TOKENIZER: {"truncation_side": "left"}},
    "cased": {TOKENIZER: {"do_lower_case": False}},
    "lower case first": {TOKENIZER: {"do_lower_case": False}, SENTENCE: {"do_lower_case": True}},
    "strip_accents": {TOKENIZER: {"strip_accents": False}},
    "tokenize_chinese_chars": {TOKENIZER: {"tokenize_chinese_chars": False}},
    "split_special_tokens": {TOKENIZER: {"split_special_tokens": True}},
    "added_tokens_decoder": {
        TOKENIZER: {"added_tokens_decoder": {"21": {"content": "dog-mat", "special": False}}}
    },
    "a generic tokenizer": {
        TOKENIZER: {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False}
    },
    "a bare encoder": {"modules.json": None, POOLING: None, SENTENCE: None, MODEL: None},
}

RESNET_ARGS = {"layers": [1, 2, 1, 1], "channels": [4, 4, 6, 8]}
SIDE = 40
RESNET_CASES: dict[str, Edits] = {
    "as saved": {},
    "arguments that change nothing": {
        "config.json": {
            "model_args": {
                **RESNET_ARGS,
                "drop_rate": 0.5,
                "drop_path_rate": 0.5,
                "global_pool": "fast",
                "act_layer": "relu",
                "norm_layer": "batchnorm2d",
                "output_stride": 32,
            }
        }
    },
}


def sentence_model(folder: Path, scratch: Path) -> None:
    vocab = {word: i for i, word in enumerate(WORDS.split())}
    config = BertConfig(
        vocab_size=len(vocab) + 1,
        hidden_size=HIDDEN,
        intermediate_size=20,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=16,
        initializer_range=0.3,
    )
    BertModel(config).save_pretrained(scratch / "bert")
    BertTokenizer(vocab=vocab).save_pretrained(scratch / "bert")
    parts = [Transformer(str(scratch / "bert")), Pooling(HIDDEN), Normalize()]
    SentenceTransformer(modules=parts, device="cpu").save(str(folder), create_model_card=False)
    for name, layer in [("2_Dense", Dense(HIDDEN, 9)), ("4_Dense", Dense(9, 14, bias=False))]:
        (folder / name).mkdir()
        layer.save(str(folder / name))

    cases = []
    for name, edits in SENTENCE_CASES.items():
        model = SentenceTransformer(str(edited(folder, edits, scratch)), device="cpu")
        options = {"normalize_embeddings": True, "convert_to_tensor": True}
        documents = model.encode_document(TEXTS, **options)
        cases.append(
            {
                "name": name,
                "edits": edits,
                "embeddings": rounded(model.encode(TEXTS, **options)),
                "similarities": rounded(documents @ model.encode_query(QUERY, **options)),
            }
        )
    packages = ["sentence-transformers", "transformers", "torch"]
    write_cases(folder.with_suffix(".json"), packages, {"texts": TEXTS, "query": QUERY}, cases)


def resnet_model(folder: Path, scratch: Path) -> None:
    model = timm.create_model("resnet18", num_classes=5, zero_init_last=False, **RESNET_ARGS)
    for name, tensor in model.state_dict().items():
        if "running" in name:
            tensor += torch.rand_like(tensor) * 0.3
    model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    labels = {"label_names": ["ant", "bee", "cow", "doe", "eel"]}
    save_for_hf(model, str(folder), model_config=labels, safe_serialization=True)
    # Wider than it is high, so that it is cropped.
    photo = Image.fromarray(torch.randint(256, (SIDE, SIDE + 5, 3), dtype=torch.uint8).numpy())
    photo.save(folder / "photo.png")

    cases = []
    for name, edits in RESNET_CASES.items():
        model = timm.create_model(f"local-dir:{edited(folder, edits, scratch)}", pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        scores = model.eval()(transform(photo)[None])[0].softmax(0)
        cases.append({"name": name, "edits": edits, "scores": rounded(scores)})
    write_cases(folder.with_suffix(".json"), ["timm", "torch"], {}, cases)


def main() -> None:
    torch.set_grad_enabled(False)
    for name, write in [("sentence", sentence_model), ("resnet", resnet_model)]:
        torch.manual_seed(0)
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            write(FIXTURES / name, Path(scratch))


if __name__ == "__main__":
    main()
