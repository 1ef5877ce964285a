import pickle
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFile, ImageOps
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.models import SHARED_DATA
from testnet.core.errors import TestnetError
from testnet.datastores.augmented import AugmentedImageDatastore
from testnet.datastores.files.images import image_to_tensor
from testnet.datastores.images import ImageDatastore
from tests.helpers import needs_shared_data


def noise(height=20, width=30, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def write(root, *names, image=None, **options):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (noise(seed=seed) if image is None else image).save(root / name, **options)
    return root / names[-1]


def names(datastore):
    return [Path(file).name for file in datastore.files]


@needs_shared_data
def test_real_files_give_what_pillow_reads():
    datastore = ImageDatastore(SHARED_DATA / "images")
    assert len(datastore) == 25
    images = dict(zip(names(datastore), datastore, strict=True))
    for file in datastore.files:
        image = ImageOps.exif_transpose(Image.open(file))
        deep = image.mode == "I;16"
        expected = torch.tensor(np.array(image) / 65535).float() if deep else T.ToTensor()(image.convert("RGB"))
        assert torch.equal(images[Path(file).name], expected.expand(3, -1, -1)), file
    assert images["Landscape_6.jpg"].shape == (3, 1200, 1800)
    assert (images["Landscape_6.jpg"] - images["Landscape_1.jpg"]).abs().mean() < 0.02


@pytest.mark.parametrize("transform", [None, T.ToTensor()])
@pytest.mark.parametrize("channels", [None, 1, 3, 4])
def test_pitfall_32_every_kind_of_file_arrives_at_full_range(tmp_path, channels, transform, recwarn):
    pattern = Image.fromarray(np.repeat(np.uint8([[0, 255]] * 8), 8, axis=1))
    files = {"RGB": "a.JPG", "L": "b.jpeg", "P": "c.gif", "RGBA": "d.png", "CMYK": "e.jpg", "1": "f.bmp", "LA": "g.png"}
    for mode, name in files.items():
        write(tmp_path, f"x/{name}", image=pattern.convert(mode))
    deep = Image.fromarray(np.array(pattern).astype(np.uint16) * 257)
    write(tmp_path, "x/h.png", "x/i.tif", "x/j.pgm", image=deep)
    write(tmp_path, "x/k.png", image=pattern.convert("P"), transparency=bytes([255, 128]))
    write(tmp_path, "x/.ipynb_checkpoints/a.png", "__MACOSX/x/a.png", ".cache/a.png")
    for name in ".DS_Store", "x/.DS_Store", "x/._x.jpg", "x/notes.txt", "labels.csv":
        (tmp_path / name).write_text("no image")
    read = ImageDatastore(tmp_path).for_network(channels, lambda: transform).readall()
    assert len(read) == 11
    for image, label in read:
        assert (image.shape, image.dtype, label) == ((channels or 3, 8, 16), torch.float32, "x")
        assert (image[:3] - T.ToTensor()(pattern)).abs().max() < 0.01
        assert (image[3:] == 1).all()
    assert not recwarn.list


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("suffix", ["jpg", "progressive.jpg", "png", "bmp", "gif", "tif", "webp", "ppm"])
def test_pitfall_33_a_cut_file_is_an_error_with_its_path(tmp_path, monkeypatch, suffix, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    file = write(tmp_path, f"a.{suffix}", image=noise(64, 64), progressive="progressive" in suffix)
    assert torch.equal(ImageDatastore(file)[0], T.ToTensor()(Image.open(file).convert("RGB")))
    whole = file.read_bytes()
    for size in len(whole) // 2, 20, 0:
        file.write_bytes(whole[:size])
        with pytest.raises(TestnetError, match=str(file)):
            ImageDatastore(tmp_path).read()
    assert ImageFile.LOAD_TRUNCATED_IMAGES is lenient


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    data = bytearray(write(tmp_path, "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(TestnetError, match=r"a\.png.*limit"):
        ImageDatastore(tmp_path).read()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_orientation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = write(tmp_path, name, exif=exif)
    assert torch.equal(ImageDatastore(file)[0], T.ToTensor()(noise()).rot90(-1, (1, 2)))


def test_deep_images_keep_their_precision_and_are_never_clipped(tmp_path):
    image = Image.fromarray(np.uint16([[1, 300, 65535]]))
    assert image_to_tensor(image, None, None).flatten().tolist() == pytest.approx([1 / 65535, 300 / 65535, 1])
    assert image_to_tensor(image, 1, None, rescale=False).flatten().tolist() == pytest.approx([1 / 257, 300 / 257, 255])
    assert image_to_tensor(image, None, np.asarray).tolist() == [[0, 1, 255]]
    with pytest.raises(TestnetError, match=r"a\.tif.*0\.\.1"):
        ImageDatastore(write(tmp_path, "a.tif", image=Image.new("F", (2, 2), 7.5))).read()


def test_what_a_transform_may_give(tmp_path):
    file = write(tmp_path, "a.png")
    assert torch.equal(ImageDatastore(file, transform=T.Grayscale())[0], T.ToTensor()(noise().convert("L")))
    assert np.array_equal(ImageDatastore(file, transform=lambda x: np.asarray(x)[::-1])[0], np.array(noise())[::-1])
    assert torch.equal(ImageDatastore(file, rescale=False)[0], T.PILToTensor()(noise()).float())
    assert ImageDatastore(file, transform=T.Resize((4, 5))).for_network(1, lambda: T.Resize((2, 2)))[0].shape == (
        1,
        4,
        5,
    )
    with pytest.raises(TestnetError, match="transform: expected"):
        ImageDatastore(file, transform=lambda image: {"image": image}).read()


def test_it_reads_what_image_folder_reads_also_on_threads(tmp_path):
    write(tmp_path, "dog/2.jpg", "dog/10.png", "cat/z/deep.png", "cat/1.jpg", "cat b/1.png")
    (tmp_path / "cat" / "z" / "nothing").mkdir()
    datastore = ImageDatastore(tmp_path, IncludeSubfolders=True, LabelSource="foldernames")
    reference = datasets.ImageFolder(tmp_path, T.ToTensor())
    assert datastore.files == [file for file, _ in reference.samples]
    assert datastore.labels.tolist() == [reference.classes[target] for target in reference.targets]
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(pickle.loads(pickle.dumps(datastore)).image, range(5)))
    assert all(torch.equal(image, expected) for image, (expected, _) in zip(images, reference, strict=True))


def test_one_channel_count_for_a_datastore_and_its_parts(tmp_path):
    write(tmp_path, "a.png", "b.png", image=noise().convert("L"))
    assert ImageDatastore(tmp_path)[0].shape[0] == 1
    write(tmp_path, "c.png")
    assert ImageDatastore(tmp_path).subset([0])[0].shape[0] == 3


def test_labels(tmp_path):
    b, a = write(tmp_path, "b/1.png"), write(tmp_path, "a/1.png")
    assert ImageDatastore(tmp_path / "a").labels is None
    assert ImageDatastore(tmp_path, labels=None).labels is None
    assert ImageDatastore([b, a]).labels.tolist() == ["b", "a"]
    assert ImageDatastore([b, a], Labels=[7, 3]).subset([1]).read()[1] == 3
    ordered = pd.Series(pd.Categorical(["low", "high"], ["low", "high"]), index=[5, 0])
    datastore = ImageDatastore(tmp_path, labels=ordered)
    assert (datastore[0][1], list(datastore.shuffle(0).labels.categories)) == ("low", ["low", "high"])
    assert datastore.count_each_label().to_dict("list") == {"Label": ["low", "high"], "Count": [1, 1]}
    with pytest.raises(TestnetError, match="each of the 2 files"):
        ImageDatastore(tmp_path, labels=[1])


def test_bad_locations(tmp_path):
    for location, message in (tmp_path, "no image files"), (tmp_path / "no", "existing"), ([], "list"), (3, "list"):
        with pytest.raises(TestnetError, match=message):
            ImageDatastore(location)
    write(tmp_path, "a/1.png", "loose.png")
    (tmp_path / "a" / "circle").symlink_to(tmp_path)
    with pytest.raises(TestnetError, match=r"no class: \['loose.png'\]"):
        ImageDatastore(tmp_path)
    (tmp_path / "a" / "2.HEIC").write_bytes(b"photo")
    with pytest.raises(TestnetError, match=r"2\.HEIC"):
        ImageDatastore(tmp_path, labels=None)
    assert names(ImageDatastore(tmp_path, labels=None, FileExtensions="PNG")) == ["1.png", "loose.png"]
    assert names(ImageDatastore(tmp_path, include_subfolders=False)) == ["loose.png"]


def test_split_each_label(tmp_path):
    write(tmp_path, *(f"a/{i}.png" for i in range(6)), "b/6.png", "b/7.png")
    datastore = ImageDatastore(tmp_path)

    def split(*shares, **options):
        return ["".join(name[0] for name in names(part)) for part in datastore.split_each_label(*shares, **options)]

    assert split(0.6) == split(0.6, 0.4) == ["01236", "457"]
    assert split(0.6, 0.1) == ["01236", "4", "57"]
    assert split(2) == ["0167", "2345"]
    first, second = split(0.5, randomized=True, seed=1)
    assert [first, second] == split(0.5, "randomized", seed=1) != split(0.5)
    assert (sorted(first + second), len(first)) == (list("01234567"), 4)
    for shares in (3,), (0.7, 0.7), (1, 0.5), (), (-1,):
        with pytest.raises(TestnetError, match="split_each_label"):
            split(*shares)


@pytest.mark.parametrize(("mode", "step"), [("resize", T.Resize((7, 11))), ("CenterCrop", T.CenterCrop((7, 11)))])
def test_augmented_matches_torchvision(tmp_path, mode, step):
    write(tmp_path, "a/1.png", "b/1.png")
    source = ImageDatastore(tmp_path)
    datastore = AugmentedImageDatastore([7, 11, 3], source, OutputSizeMode=mode)
    image, label = datastore.subset([1]).read()
    assert torch.equal(image, T.ToTensor()(step(noise(seed=1))))
    assert label == "b"
    normalize = T.Compose([T.ToTensor(), T.Normalize(0.5, 0.2)])
    torch.testing.assert_close(datastore.for_network(3, lambda: normalize).image(0), step(normalize(noise())))
    assert source.image(0).shape == (3, 20, 30)


def test_augmented_colours_and_errors(tmp_path):
    file = write(tmp_path, "a.png")
    grey = AugmentedImageDatastore((20, 30), file, [4], color_preprocessing="rgb2gray")
    assert torch.equal(grey.for_network(3, lambda: None)[0][0], T.ToTensor()(noise().convert("L")))
    assert grey[0][1] == 4
    deep = write(tmp_path, "deep.png", image=Image.new("I;16", (9, 9), 300))
    torch.testing.assert_close(AugmentedImageDatastore((2, 2, 3), deep)[0], torch.full((3, 2, 2), 300 / 65535))
    for size, options, message in [
        ((4, 4), {"output_size_mode": "randcrop"}, "must repeat"),
        ((40, 4), {"output_size_mode": "centercrop"}, r"20×30 in .*a\.png"),
        ((4, 4, 3), {"color_preprocessing": "rgb2gray"}, "output_size"),
        ((3, 224, 224), {}, "output_size"),
        (4, {}, "output_size"),
    ]:
        with pytest.raises(TestnetError, match=message):
            AugmentedImageDatastore(size, file, **options).read()
