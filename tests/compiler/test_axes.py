import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes, Axis
from p2s.compiler.observe import VARYING
from p2s.compiler.operands import needed_axes


@st.composite
def tensors(draw):
    """Numbered elements, and any two of their dimensions as time and channel."""
    shape = tuple(draw(st.lists(st.integers(1, 3), min_size=2, max_size=5)))
    time, channel = draw(st.permutations(range(len(shape))))[:2]
    axes = Axes(shape, Axis.of(shape, time), Axis.of(shape, channel))
    return np.arange(np.prod(shape)).reshape(shape), axes, time, channel


@given(tensors())
def test_a_layout_moves_time_first_and_channels_last_and_back(case):
    tensor, axes, time, channel = case
    wanted = np.moveaxis(tensor, (time, channel), (0, -1)).reshape(axes.steps, -1, axes.channels)
    np.testing.assert_array_equal(axes.layout().to_chip(tensor), wanted)
    np.testing.assert_array_equal(axes.layout().to_host(wanted), tensor)


@given(tensors(), st.data())
def test_one_row_axis_can_become_the_innermost(case, data):
    tensor, axes, time, channel = case
    if rows := sorted(set(range(tensor.ndim)) - {time, channel}):
        last = data.draw(st.sampled_from(rows))
        layout = axes.ending_in(Axis.of(tensor.shape, last)).layout()
        wanted = np.moveaxis(tensor, (time, last, channel), (0, -2, -1))
        np.testing.assert_array_equal(layout.to_chip(tensor).ravel(), wanted.ravel())
        np.testing.assert_array_equal(layout.to_host(layout.to_chip(tensor)), tensor)


def with_any_last(axes, data):
    return axes.ending_in(data.draw(st.sampled_from([None, *axes.row_axes])))


@given(tensors(), st.data())
def test_a_transpose_is_accepted_only_when_the_chip_would_see_no_change(case, data):
    result, axes, time, channel = case
    axes = with_any_last(axes, data)
    order = tuple(data.draw(st.permutations(range(result.ndim))))
    operand = result.transpose(np.argsort(order))
    moved = np.moveaxis(operand, (order[time], order[channel]), (0, -1))
    wanted = axes.layout().to_chip(result)
    needed = needed_axes(op.Transpose(order), operand.shape, axes)
    if needed:
        np.testing.assert_array_equal(needed[0].layout().to_chip(operand), wanted)
    else:
        assert not np.array_equal(moved.ravel(), wanted.ravel())


@given(tensors(), st.data())
def test_an_accepted_broadcast_sends_what_numpy_would_use(case, data):
    result, axes = case[0], with_any_last(case[1], data)
    operand = result[tuple(slice(data.draw(st.sampled_from([1, None]))) for _ in result.shape)]
    if needed := needed_axes(op.Add(1), operand.shape, axes):
        wanted = axes.layout().to_chip(np.broadcast_to(operand, result.shape))
        sent = needed[0].layout().to_chip(operand).repeat(needed[1], axis=1)
        np.testing.assert_array_equal(np.broadcast_to(sent, wanted.shape), wanted)
    else:
        assert operand.shape != result.shape


def test_a_varying_size_is_left_open_even_when_merged_with_time():
    shape = (3 * VARYING, 8, 5)
    layout = Axes(shape, Axis(40 * VARYING, 3), Axis(5, 8)).layout()
    for batch in (1, 4):
        tensor = np.arange(3 * batch * 40).reshape(-1, 8, 5)
        assert layout.to_chip(tensor).shape == (3, 5 * batch, 8)
        np.testing.assert_array_equal(layout.to_host(layout.to_chip(tensor)), tensor)
