import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from p2s.errors import ModelError
from p2s.models import StreamNet, bundled_models, load_model
from p2s.models.bundled import FOLDER, bundled_path
from p2s.pointcloud.shapes import sample_shapes
from p2s.training.recipe import recipe_names

TINY = "streamnet-tiny-modelnet40"


@pytest.mark.parametrize("name", bundled_models())
def test_a_bundled_model_names_the_generated_shapes(name):
    model, shapes = load_model(name), sample_shapes()
    clouds = torch.from_numpy(model.preprocessing.prepare(np.stack(list(shapes.values()))))
    with torch.no_grad():
        assert [model.classes[label] for label in model.network(clouds).argmax(1)] == list(shapes)
    assert model.name == name and name in recipe_names()
    assert "academic research only" in (FOLDER / f"{name}.md").read_text()


def test_the_bundled_models_are_small():
    sizes = [bundled_path(name).stat().st_size for name in bundled_models()]
    assert max(sizes) < 3e6 and sum(sizes) < 15e6


def test_saving_loses_nothing(tmp_path):
    model = load_model(TINY)
    model.save(tmp_path / "copy.pt")
    copy = load_model(tmp_path / "copy.pt")
    torch.testing.assert_close(
        copy.network.state_dict(), model.network.state_dict(), atol=0, rtol=0
    )
    assert vars(replace(copy, network=model.network)) == vars(model)


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-999], flipped])
def test_damaged_bytes_are_refused(tmp_path, damage):
    (tmp_path / "m.pt").write_bytes(damage(bundled_path(TINY).read_bytes()))
    with pytest.raises(ModelError, match=r"m\.pt is damaged"):
        load_model(tmp_path / "m.pt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.pop("format"), "not a p2s model"),
        (lambda record: record.update(version=2), "version 2"),
        (lambda record: record.update(kind="os:system"), "unknown network"),
        (lambda record: record.pop("classes"), "damaged"),
        (lambda record: record["config"].update(width=-1), "network.width is -1"),
        (lambda record: record["config"].update(width=8), "size mismatch"),
        (lambda record: record["state"]["head.5.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_wrong_contents_get_one_line(tmp_path, change, message):
    record = torch.load(bundled_path(TINY))
    change(record)
    torch.save(record, tmp_path / "m.pt")
    with pytest.raises(ModelError, match=message) as caught:
        load_model(tmp_path / "m.pt")
    assert "\n" not in str(caught.value)


def test_loading_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({**torch.load(bundled_path(TINY)), "history": MakesAFolder()}, tmp_path / "m.pt")
    with pytest.raises(ModelError):
        load_model(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_a_network_is_never_saved_as_its_parent(tmp_path):
    class Mine(StreamNet):
        pass

    model = load_model(TINY)
    with pytest.raises(ModelError, match="register_network"):
        replace(model, network=Mine(model.network.config, 3, 40)).save(tmp_path / "m.pt")
