"""Models of other libraries, as they are."""

import copy
import math
import warnings

import datasets
import lightning
import pytest
import timm
import torch
import transformers
from PIL import Image
from pytest import approx
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from testnet import Network, TestnetWarning, load_network, minibatchpredict, testnet
from testnet.datastores import ArrayDatastore, transform
from tests.helpers import Lambda, eager

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
LENGTHS = [5, 2, 9, 5, 3, 7]


@pytest.fixture
def ids():
    return [torch.randint(3, 30, (length,)) for length in LENGTHS]


def encoded(ids, side="right"):
    mask = pad_sequence([torch.ones_like(each) for each in ids], True, 0, side)
    return {"input_ids": pad_sequence(ids, True, 0, side), "attention_mask": mask}


def bert(kind, **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    return kind(transformers.BertConfig(vocab_size=30, initializer_range=0.5, **sizes, **options))


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=30, n_embd=16, n_layer=1, n_head=2, initializer_range=0.5, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize("side", ["right", "left"])
def test_perplexity_is_the_models_own_loss(side, ids):
    net = gpt2()
    with torch.no_grad():
        losses = [copy.deepcopy(net).eval()(each[None], labels=each[None]).loss * (len(each) - 1) for each in ids]
    expected = approx(math.exp(sum(losses) / (sum(LENGTHS) - len(ids))), rel=1e-4)
    batch = encoded(ids, side)
    tuples = [tuple(batch.values()), torch.utils.data.TensorDataset(*batch.values()), [(each, each) for each in ids]]
    for data in (ids, batch, batch | {"labels": batch["input_ids"]}, datasets.Dataset.from_dict(batch), *tuples):
        assert testnet(net, data, "perplexity") == expected


def test_shift_targets_for_any_model():
    net, x = nn.Embedding(5, 5), torch.randint(5, (7, 6))
    expected = F.cross_entropy(eager(net, x)[:, :-1].transpose(1, 2), x[:, 1:]).item()
    assert testnet(Network(net, shift_targets=True), x, "crossentropy") == approx(expected)


def seq2seq(name):
    if name == "t5":
        config = transformers.T5Config(
            vocab_size=30, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0
        )
        return transformers.T5ForConditionalGeneration(config)
    layers = {
        f"{side}_{what}": size
        for side in ("encoder", "decoder")
        for what, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 16)]
    }
    return transformers.BartForConditionalGeneration(
        transformers.BartConfig(vocab_size=30, d_model=16, init_std=0.5, **layers)
    )


@pytest.mark.parametrize("name", ["t5", "bart"])
@pytest.mark.parametrize("label_lengths", [[3, 3, 4, 1, 6, 2], LENGTHS])
def test_encoder_decoders(name, label_lengths, ids):
    net, labels = seq2seq(name).eval(), [torch.randint(3, 30, (length,)) for length in label_lengths]
    batch = encoded(ids) | {"labels": pad_sequence(labels, True, -100)}
    expected = approx(net(**batch).loss.item(), rel=1e-4)
    assert testnet(net, batch, "crossentropy") == expected
    assert testnet(net, ids, labels, "crossentropy") == expected


def test_a_classifiers_label_order_is_matched_by_name(ids, plans, tmp_path):
    net = bert(transformers.BertForSequenceClassification, id2label={0: "c", 1: "b", 2: "a"}).eval()
    predicted = torch.cat([eager_logits(net, each) for each in ids]).argmax(1)
    data = datasets.Dataset.from_dict({"input_ids": ids, "idx": range(6), "label": 2 - predicted})
    assert testnet(net, data.cast_column("label", datasets.ClassLabel(names=["a", "b", "c"])), "accuracy") == 100
    assert plans().batching.padding == "longest"
    net.save_pretrained(tmp_path)
    assert testnet(tmp_path, encoded(ids), ["cba"[index] for index in predicted], "accuracy") == 100


def eager_logits(net, ids):
    with torch.no_grad():
        return net(ids[None]).logits


def test_a_token_classifier_behind_a_collating_loader(ids):
    net, labels = bert(transformers.BertForTokenClassification, num_labels=4).eval(), [each % 4 for each in ids]

    def collate(rows):
        return encoded([ids[row] for row in rows]) | {"labels": pad_sequence([labels[row] for row in rows], True)}

    expected = F.cross_entropy(torch.cat([eager_logits(net, each)[0] for each in ids]), torch.cat(labels)).item()
    assert testnet(net, torch.utils.data.DataLoader(range(6), 4, collate_fn=collate), "crossentropy") == approx(
        expected, rel=1e-5
    )


def test_timm_brings_its_own_preprocessing(tmp_path):
    net, image = timm.create_model("test_resnet").eval(), Image.effect_noise((50, 40), 60).convert("RGB")
    image.save(tmp_path / "x.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    torch.testing.assert_close(minibatchpredict(net, tmp_path), eager(net, transform(image)[None]))


def cnn():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)).eval()


def test_inside_a_lightning_hook():
    x, values = torch.randn(8, 2, 4, 4), []

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = cnn().train()

        def forward(self, x):
            return self.net(x)

        def test_step(self, batch):
            values.append(testnet(self, x, eager(self.net, x) + 1, "mae"))

    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    with warnings.catch_warnings(action="ignore"):
        trainer.test(Lit(), torch.utils.data.DataLoader([0]), verbose=False)
    assert values == approx([1])


@pytest.mark.parametrize("size", [1, 4, "any"])
def test_exported_and_onnx_files(size, tmp_path, always_tuned):
    net, x = cnn(), torch.randn(43, 2, 4, 4)
    shapes = ({0: torch.export.Dim("batch")},) if size == "any" else None
    program = torch.export.export(net, (x[: 4 if shapes else size],), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "net.pt2")
    torch.onnx.export(program, f=tmp_path / "net.onnx", verbose=False)
    for model in (program, program.module(), tmp_path / "net.pt2", load_network(tmp_path / "net.onnx")):
        for count in (1, 43):
            torch.testing.assert_close(minibatchpredict(model, x[:count].double().numpy()), eager(net, x[:count]))
    torch.testing.assert_close(minibatchpredict(program, x, mini_batch_size=4), eager(net, x))


def test_quantized_models():
    quantization, x = torch.ao.quantization, torch.randn(300, 2, 4, 4)
    static = nn.Sequential(
        quantization.QuantStub(), nn.Conv2d(2, 3, 4), nn.Flatten(), quantization.DeQuantStub()
    ).eval()
    static.qconfig = quantization.get_default_qconfig()
    with warnings.catch_warnings(action="ignore"):
        static = quantization.prepare(static)
        static(x)
        static, dynamic = quantization.convert(static), quantization.quantize_dynamic(cnn(), {nn.Linear})
    assert torch.equal(minibatchpredict(static, x), eager(static, x))
    with pytest.warns(TestnetWarning, match="plain mini-batches"):
        assert torch.equal(minibatchpredict(dynamic, x), torch.cat([eager(dynamic, batch) for batch in x.split(128)]))


def test_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        net, x = cnn(), torch.randn(5, 2, 4, 4)
        torch.testing.assert_close(minibatchpredict(nn.parallel.DistributedDataParallel(net), x), eager(net, x))
    finally:
        torch.distributed.destroy_process_group()


def test_legacy_weight_norm():
    net, x = nn.utils.weight_norm(nn.Linear(3, 2)), torch.randn(5, 3)
    torch.testing.assert_close(minibatchpredict(net, x), eager(net, x))


def test_a_lazy_module_with_loaded_weights():
    saved, lazy, x = nn.Linear(2, 3), nn.LazyLinear(3), torch.randn(5, 2)
    lazy.load_state_dict(saved.state_dict())
    torch.testing.assert_close(minibatchpredict(lazy, x), saved(x))
    assert type(lazy) is nn.LazyLinear and torch.equal(lazy(x), saved(x))


def test_an_images_label_is_no_mask_for_a_vision_transformer():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    net, x = ViTForImageClassification(ViTConfig(**sizes)).eval(), torch.rand(4, 3, 8, 8)
    labelled = torch.utils.data.TensorDataset(x, torch.tensor([0, 1, 0, 0]))
    torch.testing.assert_close(minibatchpredict(net, labelled), net(x).logits)


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Typed(nn.Module):
        def forward(self, x: Images) -> Images:  # noqa: F821
            return x

    def double(x: Images, label: int):  # noqa: F821
        return 2 * x, label

    assert testnet(Typed(), transform(ArrayDatastore(torch.eye(2), [0, 0]), double), "accuracy") == 50


def test_code_that_reaches_through_a_wrapper():
    net, x = cnn().eval(), torch.randn(5, 2, 4, 4)
    wrapped = nn.DataParallel(net).cpu()
    for outer in (
        lambda x: wrapped.module(x),
        lambda x: wrapped(x),
        Lambda(lambda self, x: self.own.module(x), own=wrapped),
    ):
        torch.testing.assert_close(minibatchpredict(outer, x), eager(net, x))
