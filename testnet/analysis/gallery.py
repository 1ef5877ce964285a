"""Keep thumbnails of the images on which the network does worst, while the data streams past."""

from collections.abc import Iterable

import torch
from torch import Tensor

from testnet.analysis.measured import joined, measure
from testnet.analysis.record import scores_of
from testnet.core.cutting import Block
from testnet.core.sharing import Gather
from testnet.metrics.statistics import Statistic

WORST = 24
_SIDE = 96
_HELD_BYTES = 32 << 20


def as_images(inputs: Tensor, letters: str) -> Tensor | None:
    """A batch in this format as (observations, channels, height, width), if it is one of pictures."""
    if inputs.ndim == 3 and letters == "BSS":
        return inputs[:, None]
    if inputs.ndim != 4 or "T" in letters or inputs.is_complex():
        return None
    axes = [letters.index("C")] if "C" in letters else [axis for axis in (1, 3) if inputs.shape[axis] <= 4]
    images = inputs.movedim(axes[0], 1) if axes else None
    return images if images is not None and min(images.shape[2:]) >= 4 else None


def _thumbnail(image: Tensor) -> Tensor:
    """The network's normalisation is not known, so the image's own range is stretched to fill the bytes."""
    image = (image[:3] if len(image) >= 3 else image[:1]).float().cpu().nan_to_num(0, 0, 0)
    if (scale := _SIDE / max(image.shape[1:])) < 1:
        size = [max(1, round(side * scale)) for side in image.shape[1:]]
        image = torch.nn.functional.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    low, high = image.aminmax()
    pixels = ((image - low) / (high - low).clamp(min=1e-30) * 255).round().to(torch.uint8)
    return pixels.expand(3, -1, -1).permute(1, 2, 0).contiguous()


class Gallery:
    """Images wait here until the block with their outputs is ranked."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._leaders: dict[Statistic, tuple[Tensor, Tensor]] = {}
        self._images: dict[int, Tensor] = {}

    @property
    def is_full(self) -> bool:
        return sum(images.nbytes for _, images in self._waiting) > _HELD_BYTES

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def hold(self, positions: Tensor, images: Tensor) -> None:
        self._waiting.append((positions, images))

    def rank(self, block: Block, classifies: bool, losses: Iterable[Statistic]) -> None:
        """Which loss applies may be known only at the end, so the worst under each are kept."""
        local = block._replace(positions=torch.arange(len(block.positions)), weights=None)
        parts = list(scores_of(local, classifies))
        for loss in losses if parts else ():
            sums = joined([measure(loss, scores, False) for scores in parts]).totals(None, len(block.positions)).cpu()
            self._admit(loss, (sums[:, 0] / sums[:, 1]).nan_to_num(-1), block.positions)

    def _admit(self, loss: Statistic, values: Tensor, positions: Tensor) -> None:
        if loss in self._leaders:
            values, positions = map(torch.cat, zip(self._leaders[loss], (values, positions), strict=True))
        top = values.argsort(descending=True, stable=True)[:WORST]
        self._leaders[loss] = values[top], positions[top]

    def release(self) -> None:
        """Once every image that waits has been ranked."""
        wanted = {position for _, positions in self._leaders.values() for position in positions.tolist()}
        self._images = {position: image for position, image in self._images.items() if position in wanted}
        for positions, images in self._waiting:
            for row, position in enumerate(positions.tolist()):
                if position in wanted:
                    self._images[position] = _thumbnail(images[row])
        self._waiting.clear()

    def merge(self, gather: Gather) -> None:
        self.release()
        states = gather((self._leaders, self._images))
        self._leaders = {}
        for leaders, images in states:
            self._images = self._images | images
            for loss, each in leaders.items():
                self._admit(loss, *each)

    @property
    def thumbnails(self) -> dict[int, Tensor]:
        return self._images
