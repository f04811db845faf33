import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

import pretrained
import resnet
import tenplug as tp


@pytest.fixture(scope="module")
def folder():
    return pretrained.locate(resnet.NAME)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Two wide photos, and a tall one in shades of grey."""
    wide, tall = load_sample_images(), tmp_path_factory.mktemp("photos") / "tall.png"
    Image.fromarray(wide.images[1][:, 170:471]).convert("L").save(tall)
    paths = [tall.with_name(f"wide{number}.png") for number in (0, 1)]
    for path, pixels in zip(paths, wide.images, strict=True):
        Image.fromarray(pixels).save(path)
    return [*paths, tall]


@pytest.fixture(scope="module")
def reference(folder):
    return transformers.AutoModelForImageClassification.from_pretrained(folder)


@pytest.fixture(scope="module")
def expected(folder, reference, photos):
    images = [Image.open(path).convert("RGB") for path in photos]
    prepare = transformers.ConvNextImageProcessorPil.from_pretrained(folder)
    with torch.no_grad():
        return reference(**prepare(images, return_tensors="pt")).logits.numpy()


@tp.no_grad()
def logits(model, photos, folder):
    return model(tp.stack([resnet.read_photo(path, folder) for path in photos])).numpy()


def test_logits_match(folder, photos, expected, record_property):
    difference = np.abs(logits(resnet.load(folder), photos, folder) - expected).max()
    record_property("difference", float(difference))
    assert difference < 1e-3


def test_compiled_and_exported_logits_match(folder, photos, expected, tmp_path):
    model = resnet.load(folder)
    tp.export(model, tp.zeros((1, 3, 224, 224)), path := tmp_path / "resnet.tplug")
    for each in (tp.compile(model), tp.runtime.load(path)):
        assert np.abs(logits(each, photos, folder) - expected).max() < 1e-3
    path.unlink()


def test_shards_that_transformers_wrote_load(folder, reference, photos, expected, in_shards):
    model = resnet.load(in_shards(reference))
    assert np.abs(logits(model, photos[:1], folder) - expected[:1]).max() < 1e-3


def test_loading_takes_little_more_than_the_weights(folder, check_loading):
    check_loading("resnet", folder)


def test_the_program_labels_a_photo(run, reference, photos, expected):
    _, *lines = run("resnet.py", photos[0]).splitlines()
    labels = [reference.config.id2label[i] for i in np.argsort(-expected[0])[:5]]
    assert [line.split(maxsplit=1)[1] for line in lines] == labels
