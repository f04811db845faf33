"""Label photos with ResNet-50.

pip install "tenplug[cpu]" huggingface_hub pillow
python examples/resnet.py photo.jpg
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

import pretrained
import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn

NAME = "microsoft/resnet-50"


@dataclass
class Config:
    embedding_size: int = 64
    hidden_sizes: Sequence[int] = (256, 512, 1024, 2048)
    depths: Sequence[int] = (3, 4, 6, 3)
    id2label: dict[str, str] = field(default_factory=lambda: {str(i): str(i) for i in range(1000)})


def named(**modules):
    """Return modules in sequence, under the names that the published weights have."""
    return nn.Sequential(modules)


def convolution(inputs, outputs, size, stride=1, relu=True):
    return named(
        convolution=nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False),
        normalization=nn.BatchNorm2d(outputs),
        activation=nn.ReLU() if relu else nn.Identity(),
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same else convolution(inputs, outputs, 1, stride, False)
        self.layer = nn.Sequential(
            convolution(inputs, outputs // 4, 1),
            convolution(outputs // 4, outputs // 4, 3, stride),
            convolution(outputs // 4, outputs, 1, relu=False),
        )

    def forward(self, x):
        return F.relu(self.layer(x) + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, width = config, config.embedding_size
        stem = named(embedder=convolution(3, width, 7, 2), pooler=nn.MaxPool2d(3, 2, padding=1))
        stages = nn.Sequential()
        for outputs, depth in zip(config.hidden_sizes, config.depths, strict=True):
            first = Bottleneck(width, outputs, stride=2 if stages else 1)
            rest = [Bottleneck(outputs, outputs) for _ in range(depth - 1)]
            stages.append(named(layers=nn.Sequential(first, *rest)))
            width = outputs
        self.resnet = named(
            embedder=stem, encoder=named(stages=stages), pooler=nn.AdaptiveAvgPool2d(1)
        )
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(width, len(config.id2label)))

    def forward(self, pixels):
        """Return the logits of (batch, 3, height, width)."""
        return self.classifier(self.resnet(pixels))


def load(source=NAME):
    folder = pretrained.locate(source)
    config = pretrained.configure(
        Config,
        pretrained.read_json(folder / "config.json"),
        model_type="resnet",
        layer_type="bottleneck",
        hidden_act="relu",
        downsample_in_first_stage=False,
        downsample_in_bottleneck=False,
    )
    return pretrained.build(ResNet, config, pretrained.read_weights(folder))


def read_photo(path, folder):
    """Return the centre of a photo as (3, size, size), as the model in `folder` expects it."""
    from PIL import Image, ImageOps

    settings = pretrained.read_json(folder / "preprocessor_config.json")
    size = settings["size"]
    size = size if isinstance(size, int) else size["shortest_edge"]
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    shortest = int(size / settings["crop_pct"])
    width, height = (shortest * side // min(image.size) for side in image.size)
    left, top = (width - size) // 2, (height - size) // 2
    image = image.resize((width, height), settings["resample"])
    pixels = tp.asarray(np.array(image.crop((left, top, left + size, top + size)))) / 255
    pixels = (pixels - tp.asarray(settings["image_mean"])) / tp.asarray(settings["image_std"])
    return pixels.permute(2, 0, 1)


@tp.no_grad()
def main(argv=None):
    parser = argparse.ArgumentParser(description="Label photos with ResNet-50.")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--model", default=NAME, help="a Hugging Face name or a folder")
    args = parser.parse_args(argv)

    folder = pretrained.locate(args.model)
    model = tp.compile(load(folder))
    for path in args.photos:
        (logits,) = model(read_photo(path, folder)[None])
        chances, labels = logits.softmax(0).topk(min(5, len(logits)))
        print(path)
        for chance, label in zip(chances.tolist(), labels.tolist(), strict=True):
            print(f"{chance:8.1%}  {model.config.id2label[str(label)]}")


if __name__ == "__main__":
    main()
