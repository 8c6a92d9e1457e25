"""Input that is spikes already, and programs that take it at any length."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from p2s.errors import CloudError
from p2s.program.crossing import Layout
from p2s.program.program import ChipStage, Program, Stage


def require_spikes(raster: np.ndarray) -> np.ndarray:
    """The kernel that guards a chip input which can carry nothing but zeros and ones."""
    if (other := (raster != 0) & (raster != 1)).any():
        raise CloudError(
            f"the program takes spikes, 0 or 1, and the input holds {raster[other][0]:g}; "
            "for real values, compile a module with an example that has some"
        )
    return raster


def as_rasters(program: Program, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The one array as [rasters, channels, steps]. The first axis may be left out."""
    channels = program.inputs[0].shape[1]
    shapes = [list(array.shape) for array in arrays]
    if len(arrays) == 1 and arrays[0].ndim >= 2 and arrays[0].size:
        array = arrays[0] if arrays[0].ndim > 2 else arrays[0][None]
        if array[0, ..., 0].size == channels:
            return array.reshape(len(array), channels, -1)
    raise CloudError(
        f"{program.name} takes one array of shape [{channels}, steps] or "
        f"[rasters, {channels}, steps], and got {', '.join(map(str, shapes)) or 'none'}"
    )


def with_steps(program: Program, steps: int) -> Program:
    """The same network for rasters of `steps` steps. Its crossings all have time first."""

    def timed(layout: Layout) -> Layout:
        shape = (steps, *layout.shape[1:])
        return Layout(shape, shape, layout.order)

    def retimed(stage: Stage) -> Stage:
        if not isinstance(stage, ChipStage):
            return stage
        return replace(
            stage,
            segment=replace(stage.segment, steps=steps),
            sends=tuple(replace(each, layout=timed(each.layout)) for each in stage.sends),
            receives=tuple(replace(each, layout=timed(each.layout)) for each in stage.receives),
        )

    inputs = tuple(replace(each, shape=(*each.shape[:-1], steps)) for each in program.inputs)
    return replace(program, inputs=inputs, stages=tuple(map(retimed, program.stages)))
