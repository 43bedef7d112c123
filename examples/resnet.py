"""ResNet-18 classifies an image. Each convolution takes its norm, shortcut and ReLU with it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import numpy as np
import pretrained
import torch
from PIL import Image, ImageOps
from transformers import ResNetConfig, ResNetForImageClassification

import kernloom as kl

NAME = "microsoft/resnet-18"
CONFIG = ResNetConfig(
    layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
)
FIXED = ["layer_type", "hidden_act", "downsample_in_first_stage"]
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class ResNet:
    def __init__(self, reference: Any, dtype: torch.dtype) -> None:
        self.depths, self.dtype = reference.config.depths, dtype
        arrays = pretrained.arrays_of(reference, torch.float32)
        self.classifier = [arrays[f"classifier.1.{part}"].to(dtype) for part in ("weight", "bias")]
        self.convolutions = {}
        for key, filters in arrays.items():
            if (name := key.removesuffix(".convolution.weight")) != key:
                parts = ("running_mean", "running_var", "weight", "bias")
                norm = (arrays[f"{name}.normalization.{part}"] for part in parts)
                filters, bias = folded(filters, *norm)
                filters = filters.to(dtype, memory_format=torch.channels_last)
                self.convolutions[name.removeprefix("resnet.")] = filters, bias.to(dtype)

    def __call__(self, images: Any) -> Any:
        """The logits of [batch, 3, height, width], which is fastest if it lies channels-last."""
        x = kl.cast(images, self.dtype)
        x = self.conv("embedder.embedder", x, stride=2, activation=kl.relu)
        x = kl.max_pool2d(x, 3, stride=2, padding=1)
        for stage, depth in enumerate(self.depths):
            for n in range(depth):
                x = self.block(f"encoder.stages.{stage}.layers.{n}", x, 2 if stage and not n else 1)
        return kl.linear(kl.mean(x, dim=(2, 3)), *self.classifier, dtype="f32")

    def block(self, name: str, x: Any, stride: int) -> Any:
        y = self.conv(f"{name}.layer.0", x, stride=stride, activation=kl.relu)
        if f"{name}.shortcut" in self.convolutions:
            x = self.conv(f"{name}.shortcut", x, stride=stride)
        return self.conv(f"{name}.layer.1", y, residual=x, activation=kl.relu)

    def conv(self, name: str, x: Any, **settings: Any) -> Any:
        filters, bias = self.convolutions[name]
        return kl.conv2d(x, filters, bias, padding=filters.shape[-1] // 2, **settings)


def folded(filters: Any, mean: Any, variance: Any, gain: Any, shift: Any) -> tuple[Any, Any]:
    """The filters and bias that do the work of a convolution and the batch norm after it."""
    zeros = torch.zeros_like(mean)
    scaled = kl.batch_norm(filters.view(1, len(filters), -1), zeros, variance, gain)
    return scaled.view_as(filters), kl.batch_norm(zeros[None], mean, variance, gain, shift)[0]


def read(path: Path | None) -> Any:
    """The middle of an image, as a batch of one. Without a path, a fractal stands in."""
    try:
        image = (
            Image.open(path) if path else Image.effect_mandelbrot((256, 256), (-2, -1, 0, 1), 99)
        )
        image = ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        raise click.ClickException(f"cannot read {path}: {error}") from None
    pixels = np.float32(ImageOps.crop(ImageOps.fit(image, (256, 256)), 16)) / 255
    return torch.from_numpy((pixels - MEAN) / DEVIATION)[None].permute(0, 3, 1, 2)


@pretrained.command
@click.argument("image", type=click.Path(path_type=Path), required=False)
def main(image: Path | None, dtype: torch.dtype, **source: Any) -> None:
    """Print the likeliest classes of IMAGE, and check the logits against transformers."""
    images = read(image)
    reference = pretrained.load(ResNetForImageClassification, CONFIG, NAME, FIXED, **source)

    logits = ResNet(reference, dtype)(images.to(pretrained.DEVICE))
    chances, classes = kl.topk(kl.softmax(logits[0]), min(5, logits.shape[1]))
    for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
        click.echo(f"{chance:6.1%}  {reference.config.id2label[index]}")

    pretrained.check(logits, reference, lambda model: model(images.to(model.dtype)).logits, dtype)


if __name__ == "__main__":
    main()
