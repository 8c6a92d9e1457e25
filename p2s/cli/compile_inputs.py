"""From the options of `p2s-compile` to the model, the example and the calibration data."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2s.errors import DataError

if TYPE_CHECKING:
    import numpy as np

    from p2s.pointcloud.cloud import Cloud

_CALIBRATION_SAMPLES = 32


class Shape(click.ParamType):
    name = "shape"

    def convert(self, value: str, param: Any, ctx: Any) -> tuple[int, ...]:
        sizes = value.strip("()[]").replace(",", " ").replace("x", " ").split()
        if not sizes or not all(size.isdecimal() and int(size) for size in sizes):
            self.fail(f"{value!r} is not a list of sizes, such as 1,1024,3", param, ctx)
        return tuple(map(int, sizes))


def gather(
    model: str,
    builder: str | None,
    shapes: Sequence[tuple[int, ...]],
    example: Path | None,
    calibrate: Path | None,
) -> dict[str, Any]:
    """The `model`, `example` and `calibrate` of `p2s.compile`."""
    import numpy as np

    from p2s.compiler.importers.netx import is_net, random_raster
    from p2s.compiler.importers.state_dicts import load_module
    from p2s.compiler.source import as_sample

    if shapes and example:
        raise click.UsageError("give --input-shape or --example, not both")
    arrays = _arrays(example) if example else None
    if shapes:  # a prepared cloud lies within ±1
        noise = np.random.default_rng(0).uniform
        arrays = [random_raster(each) if is_net(model) else noise(-1, 1, each) for each in shapes]
    if builder is None:
        clouds = _calibration_clouds(calibrate) if calibrate else None
        return {"model": model, "example": arrays, "calibrate": clouds}
    if arrays is None:
        raise click.UsageError("--model needs --input-shape or --example")
    return {
        "model": load_module(Path(model), builder, as_sample(arrays)),
        "example": arrays,
        "calibrate": _calibration_arrays(calibrate) if calibrate else None,
    }


def _arrays(path: Path) -> "list[np.ndarray]":
    from p2s.pointcloud.formats.arrays import read_arrays
    from p2s.pointcloud.read import blaming, seekable

    with blaming(str(path)), seekable(path) as file:
        arrays = read_arrays(file)
    # Rasters are often stored in a byte a spike, and networks take them as floats.
    return [each.astype("float32") if each.itemsize == 1 else each for each in arrays]


def _calibration_arrays(data: Path) -> "list[list[np.ndarray]]":
    files = sorted(data.rglob("*.np[yz]")) if data.is_dir() else [data]
    if not files:
        raise DataError(f"{data} holds no .npy or .npz files to calibrate on")
    return [_arrays(file) for file in files[:_CALIBRATION_SAMPLES]]


def _calibration_clouds(data: Path) -> "Iterator[Cloud]":
    """A spread of a data set's training clouds, or else the first clouds among plain files."""
    from p2s.pointcloud.read import cloud_files, read_clouds
    from p2s.training.datasets import open_dataset, spread

    try:
        clouds = (each.load() for each in spread(open_dataset(data).train, _CALIBRATION_SAMPLES))
    except DataError:
        files = map(read_clouds, cloud_files([data]))
        clouds = (file[index] for file in files for index in range(len(file)))
    return islice(clouds, _CALIBRATION_SAMPLES)
