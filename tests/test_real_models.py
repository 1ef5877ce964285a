"""Pretrained networks on real data. The models are downloaded from huggingface.co."""

import csv
import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from pytest import approx
from seqeval.metrics import f1_score
from torch import nn
from torch.nn import functional as F

from benchmarks.models import SHARED_DATA, conv_block
from testnet import loadmat, minibatchpredict, testnet
from tests.helpers import eager, needs_shared_data
from tests.test_sequences import Last

pytestmark = needs_shared_data


def pretrained(kind, name):
    try:
        return kind.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def sst2():
    return pd.read_csv(SHARED_DATA / "sst2/dev.tsv", sep="\t", quoting=csv.QUOTE_NONE)


def test_mnist_8():
    with np.load(SHARED_DATA / "mnist/test.npz") as data:
        images, labels = data["images"][:, None] / 255, data["labels"]
    assert testnet(SHARED_DATA / "mnist/mnist-8.onnx", images, labels, "accuracy") == approx(98.90)


def test_distilbert_on_sst2(sst2, plans):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net, tokenizer = pretrained(transformers.AutoModelForSequenceClassification, name)
    inputs = tokenizer(sst2.sentence.tolist(), padding=True, return_tensors="pt")
    assert testnet(net, inputs, sst2.label, "accuracy", execution_environment="cpu") == approx(100 * 794 / 872)
    assert (plans().tuning.acceleration, plans().batching.padding) == ("routing", "longest")


@pytest.mark.parametrize("side", ["right", "left"])
def test_distilgpt2s_perplexity(sst2, side):
    net, tokenizer = pretrained(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
    tokenizer.pad_token, texts = tokenizer.eos_token, sst2.sentence[:12].tolist()
    right = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        loss = net(**right, labels=right.input_ids.masked_fill(right.attention_mask == 0, -100)).loss
    inputs = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
    assert testnet(net, {**inputs, "labels": inputs.input_ids}, "perplexity") == approx(math.exp(loss), rel=1e-4)


def test_entity_fscore_of_bert_base_ner():
    net, tokenizer = pretrained(transformers.AutoModelForTokenClassification, "dslim/bert-base-NER")
    texts = [
        "Ada Lovelace met Charles Babbage in London .",
        "The United Nations left New York City for Geneva .",
        "Nothing .",
    ]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        predicted = net(**inputs).logits.argmax(-1)
    # The model's own tags, with one span cut short and one of another type.
    truth = predicted.masked_fill(inputs.attention_mask == 0, -100)
    truth[:, 0], truth[0, 2], truth[1, 2] = -100, 0, net.config.label2id["B-LOC"]
    tags = [
        [[net.config.id2label[int(tag)] for tag in row[kept >= 0]] for row, kept in zip(each, truth, strict=True)]
        for each in (truth, predicted)
    ]
    assert 0 < f1_score(*tags) < 1
    assert testnet(net, inputs, truth, "entity-fscore") == approx(f1_score(*tags))


def test_matlabs_own_example():
    train, test = (loadmat(SHARED_DATA / f"matlab/DigitsData{part}.mat") for part in ("Train", "Test"))

    def tensors(images, labels):
        return torch.tensor(images).float().permute(3, 2, 0, 1), torch.tensor(labels.codes).long()

    x, labels = tensors(train["XTrain"], train["labelsTrain"])
    pool = nn.MaxPool2d(2)
    net = nn.Sequential(
        *conv_block(1, 8), pool, *conv_block(8, 16), pool, *conv_block(16, 32), nn.Flatten(), nn.Linear(1568, 10)
    )
    optimizer = torch.optim.Adam(net.parameters(), 3e-3)
    for rows in torch.cat([torch.randperm(len(x)) for _ in range(4)]).split(50):
        optimizer.zero_grad()
        F.cross_entropy(net(x[rows]), labels[rows]).backward()
        optimizer.step()
    accuracy = testnet(net, test["XTest"], test["labelsTest"], "accuracy")
    x, labels = tensors(test["XTest"], test["labelsTest"])
    assert accuracy == approx(100 * (eager(net, x).argmax(1) == labels).double().mean().item()) and accuracy >= 95
    assert testnet(net, SHARED_DATA / "matlab/DigitsDataTest.mat", "labelsTest", "accuracy", inputs="XTest") == accuracy


def test_japanese_vowels():
    with np.load(SHARED_DATA / "japanese_vowels/test.npz") as data:
        sequences, labels = np.split(data["values"], data["lengths"].cumsum()[:-1]), data["labels"]
    net = Last()
    net.lstm, net.head = nn.LSTM(12, 20, batch_first=True, bidirectional=True), nn.Linear(40, 9)
    expected = torch.cat([eager(net, torch.tensor(each).float()[None]) for each in sequences])
    torch.testing.assert_close(minibatchpredict(net, sequences), expected)
    loss = F.cross_entropy(expected, torch.tensor(labels).long() - 1).item()
    assert testnet(net, sequences, labels, "crossentropy", class_names=range(1, 10)) == approx(loss)
