import io
import json
import os
import struct
from collections import namedtuple
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from modules import Residual, compiled
from random_graphs import random_case

import p2s
from p2s.errors import OutputError, P2SError, ProgramError
from p2s.program import storage
from p2s.program.netx_records import read_segment, write_segment
from p2s.program.program import FloatStage
from p2s.runtime.lava.compat import enable_lava_dl


class Saved(namedtuple("Saved", "path program example")):
    def __repr__(self):  # hypothesis prints its arguments, and a program is long
        return self.path.name


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    _, example, program = compiled(Residual, (2, 4, 4, 3))
    path = tmp_path_factory.mktemp("programs") / "residual.p2s"
    program.save(path)
    return Saved(path, program, example.numpy())


def plain(value):
    """`value` in a form that compares equal only if every field and array does."""
    if is_dataclass(value):
        return type(value), [plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def edited(path, change):
    """A copy of the program, changed through h5py and given a valid checksum again."""
    image = io.BytesIO(path.read_bytes())
    with h5py.File(image, "r+") as file:
        change(file)
    copy = path.with_name("edited.p2s")
    copy.write_bytes(storage.sealed(image.getvalue()))
    return copy


def put(file, name, value):
    del file[name]
    file[name] = value


def test_a_program_comes_back_whole(saved):
    path, program, _ = saved
    assert plain(p2s.load(path)) == plain(program)


@given(st.integers(0, 10_000))
@settings(max_examples=25)
def test_any_segment_comes_back_whole(seed):
    segment = random_case(seed).segment
    with h5py.File(io.BytesIO(), "w") as file:
        write_segment(file, segment)
        assert plain(read_segment(file)) == plain(segment)


def test_a_program_holds_no_path_of_the_machine_that_compiled_it(saved):
    assert os.fsencode(Path(__file__).parents[1]) not in saved.path.read_bytes()


@given(st.data())
@settings(max_examples=60)
def test_any_damage_is_refused(saved, data):
    image = bytearray(saved.path.read_bytes())
    at = data.draw(st.integers(0, len(image) - 1))
    if data.draw(st.booleans()):
        image[at] ^= 1 << data.draw(st.integers(0, 7))
    else:
        del image[at:]
    copy = saved.path.with_name("damaged.p2s")
    copy.write_bytes(image)
    with pytest.raises(ProgramError, match=r"damaged\.p2s"):
        p2s.load(copy)


def leaves(tree, path=()):
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, item in items:
        yield from leaves(item, (*path, key)) if isinstance(item, dict | list) else [(*path, key)]


@given(st.data())
@settings(max_examples=80)
def test_a_wrong_field_under_a_valid_checksum_raises_only_our_errors(saved, data):
    def change(file):
        tree = item = json.loads(file["program"][()].tobytes())
        part = data.draw(st.sampled_from(["stages", "stages", "inputs", "core_map"]))
        *parents, last = data.draw(st.sampled_from(list(leaves(tree[part], (part,)))))
        for key in parents:
            item = item[key]
        item[last] = data.draw(st.sampled_from([None, -1, 0, 7, 2**40, "array/0", "x", []]))
        put(file, "program", np.frombuffer(json.dumps(tree).encode(), np.uint8))

    path, _, example = saved
    try:
        with p2s.Session(p2s.load(edited(path, change)), threads=1) as session:
            assert session.run(example).scores.size
    except P2SError as error:
        assert str(error)


WEIGHT = "segment/0/layer/2/synapse/0/weight"


def stored_outside(file):
    shape = file[WEIGHT].shape
    del file[WEIGHT]
    file.create_dataset(WEIGHT, shape, np.int16, external=[("weights.bin", 0, 1 << 20)])


def enormous(file):
    del file[WEIGHT]
    file.create_dataset(WEIGHT, (1 << 20, 1 << 20), np.int16)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: put(file, WEIGHT, h5py.ExternalLink("other.h5", "/w")), "holds the link"),
        (stored_outside, "outside itself"),
        (enormous, "declares 2,199,023"),
        (lambda file: put(file, WEIGHT, np.ones((3, 3), np.int16)), r"shape \(3, 3\)"),
        (lambda file: file[WEIGHT].parent.attrs.update(source="x"), "sources that come before"),
        (lambda file: file["segment/0"].attrs.update(steps=2**40), "the limit is"),
    ],
)
def test_a_malformed_file_is_refused_by_its_fault(saved, change, words):
    with pytest.raises(ProgramError, match=words):
        p2s.load(edited(saved.path, change))


def test_float_weights_in_another_file_are_refused(saved, tmp_path):
    _, program, _ = saved
    last = program.stages[-1]
    model = onnx.load_from_string(last.model)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    stage = FloatStage(model.SerializeToString(), last.inputs, last.outputs)
    replace(program, stages=(*program.stages[:-1], stage)).save(tmp_path / "linked.p2s")
    with pytest.raises(ProgramError, match="another file"):
        p2s.load(tmp_path / "linked.p2s")


def test_a_later_version_asks_for_an_upgrade(saved, tmp_path):
    image = bytearray(saved.path.read_bytes())
    struct.pack_into("<I", image, len(storage.MAGIC), storage.VERSION + 1)
    (tmp_path / "later.p2s").write_bytes(image)
    with pytest.raises(ProgramError, match="upgrade"):
        p2s.load(tmp_path / "later.p2s")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.p2s").open("wb") as file:
        file.truncate(storage.MAX_BYTES + 1)
    with pytest.raises(ProgramError, match="at most"):
        p2s.load(tmp_path / "huge.p2s")


def test_a_failed_save_keeps_the_earlier_file(saved, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.p2s"
    path.write_bytes(b"earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OutputError, match="No space left"):
        saved.program.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def test_netx_refuses_a_branching_segment_rather_than_load_it_as_a_chain(saved, tmp_path):
    enable_lava_dl()
    from lava.lib.dl import netx

    with h5py.File(tmp_path / "segment.net", "w") as file:
        write_segment(file, saved.program.chip_stages[0].segment)
    for path in (saved.path, tmp_path / "segment.net"):
        with pytest.raises(KeyError):
            netx.hdf5.Network(str(path))
