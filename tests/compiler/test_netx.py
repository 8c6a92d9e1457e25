""".net files in and out, against lava-dl's unmodified loader."""

import json
import shutil

import h5py
import numpy as np
import pytest
from lava_support import program_of
from modules import Residual, compiled
from random_graphs import Case, random_inputs, weights

import p2s
from benchmarks.stock_netx import NTIDIGITS, WHEEL_FILES, run_stock
from p2s.cli import compile_main, main
from p2s.compiler.exporters import export_netx
from p2s.errors import CloudError, CompileError, ModelError
from p2s.program.graph import Fire, Input, Segment, Sum, Synapse

RNG = np.random.default_rng(0)


def output(program, raster, backend="fast"):
    with p2s.Session(program, backend) as session:
        return session.run(raster).scores


def test_intels_networks_give_the_spikes_of_netx(data):
    files = [data / "netx" / "mnist.net", data / "netx" / "oxford.net"]
    rasters = [RNG.random((784, 40)) < 0.15, RNG.random((200, 150)) < 0.01]
    stock = run_stock([(file, raster, {}) for file, raster in zip(files, rasters, strict=True)])
    for file, raster, (wanted, _) in zip(files, rasters, stock, strict=True):
        assert wanted.sum() > 20
        np.testing.assert_array_equal(output(p2s.compile(file), raster)[0], wanted)


def test_ntidigits_reproduces_its_reference_output():
    program = p2s.compile(NTIDIGITS / "ntidigits.net")
    raster, wanted = np.load(NTIDIGITS / "input.npy"), np.load(NTIDIGITS / "output.npy")
    with p2s.Session(program) as session:
        spikes = session.trace(raster).values["segment1"]["layer4"][:, 0].T
        averages = session.run(raster).scores[0]
    lag = 4  # the old SLAYER that wrote it spent a step in each layer
    assert wanted.sum() > 1000
    np.testing.assert_array_equal(spikes[:, :-lag], wanted[:, lag:])
    np.testing.assert_allclose(averages, spikes.reshape(11, 22, -1).mean(1), atol=1e-6)


def test_rasters_may_have_any_length_and_must_be_binary(tmp_path, capsys):
    small = tmp_path / "small.net"
    write_net(small, [dense(2 * RNG.integers(-20, 30, (5, 6)), delay=np.arange(5))])
    p2s.compile(small).save(tmp_path / "small.p2s")
    program, rasters = p2s.load(tmp_path / "small.p2s"), RNG.random((3, 6, 300)) < 0.4
    whole = output(program, rasters)
    assert whole.shape == (3, 5, 300) and whole.any()
    with p2s.Session(program) as session:
        for steps in (1, 7, 128, 299):
            result = session.run(rasters[1, :, :steps])
            np.testing.assert_array_equal(result.scores[0], whole[1, :, :steps])
            assert result.spike_counts["layer0"] == whole[1, :, :steps].sum()
        with pytest.raises(CloudError, match="holds 2"):
            session.run(2 * rasters)
        with pytest.raises(CloudError, match=r"\[6, steps\]"):
            session.run(rasters[0].T)
    np.testing.assert_array_equal(output(program, rasters[:2, :, :9], "lava"), whole[:2, :, :9])
    np.save(tmp_path / "raster.npy", rasters[2, :, :50])
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(tmp_path / "small.p2s"), str(tmp_path / "raster.npy"), "--json"])
    assert json.loads(capsys.readouterr().out)["scores"] == whole[2:, :, :50].tolist()


def dense(weight, **changes):
    neuron = {"type": "CUBA", "iDecay": 1024, "vDecay": 512, "vThMant": 40}
    record = {"type": "dense", "shape": [len(weight)], "weight": weight}
    record |= {f"neuron/{key}": value for key, value in neuron.items()}
    return record | {key.replace("__", "/"): value for key, value in changes.items()}


def write_net(path, layers):
    with h5py.File(path, "w") as file:
        for index, record in enumerate(layers):
            file.create_group(f"layer/{index}").update(record)


PLAIN = np.array([[2, -4], [6, 8]])


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([dense(PLAIN), {"type": "residual"}], "layer1 is of the type residual"),
        ([dense(PLAIN, type="dense_rec")], "type dense_rec"),
        ([{"type": "average", "shape": [1]}, dense(PLAIN)], "type average"),
        ([dense(PLAIN, neuron__type="SDNN")], "SDNN neurons"),
        ([dense(PLAIN, neuron__gradedSpike=True)], "graded spikes"),
        ([dense(PLAIN, neuron__weight_exp=[-1.0])], "WgtScaleBatchNorm"),
        ([dense(PLAIN, neuron__vDecay=[100, 200])], "decay or threshold for each neuron"),
        ([dense(PLAIN, neuron__iDecay=0)], "iDecay 0"),
        ([dense(PLAIN * 100)], "from -400 to 800"),
        ([dense(np.array([[600, 3]]))], "from 3 to 600"),
        ([dense(PLAIN * np.nan)], "not finite"),
        ([dense(PLAIN, delay=[1, 70])], "delays outside"),
        ([dense(PLAIN, neuron__vThMant=2**18 - 1), dense(PLAIN)], "layer0 never fires"),
        ([dense(PLAIN), dense(np.ones((2, 3)))], r"weights \[2, 3\]"),
        ([dense(PLAIN, bias=h5py.ExternalLink("other.h5", "/bias"))], "link"),
        ([{"type": "input", "shape": [2]}], "no dense layer"),
        ([], "not a netx file"),
    ],
)
def test_what_netx_would_get_wrong_is_refused_by_name(tmp_path, layers, words):
    write_net(tmp_path / "bad.net", layers)
    with pytest.raises(ModelError, match=words):
        p2s.compile(tmp_path / "bad.net")


def test_a_convolution_and_a_damaged_file_are_refused(tmp_path):
    with pytest.raises(ModelError, match="layer1 is of the type conv"):
        p2s.compile(WHEEL_FILES / "tiny.net")
    (tmp_path / "cut.net").write_bytes((WHEEL_FILES / "mnist.net").read_bytes()[:5000])
    with pytest.raises(ModelError, match="damaged"):
        p2s.compile(tmp_path / "cut.net")


def test_odd_weights_and_a_last_layer_without_neurons_stay_exact(tmp_path):
    weight, raster = RNG.integers(-256, 255, (4, 9)), RNG.random((9, 20)) < 0.5
    write_net(tmp_path / "sum.net", [{"type": "dense", "shape": [4], "weight": weight}])
    np.testing.assert_array_equal(
        output(p2s.compile(tmp_path / "sum.net"), raster)[0], weight @ raster / 64
    )


def assert_netx_agrees(folder, exported):
    """Feed each file as its index says: `exported` has pairs of a program and its nodes' values."""
    jobs, wanted = [], []
    for number, (program, values) in enumerate(exported):
        export = export_netx(program, folder / str(number))
        for entry in json.loads(export.index.read_text())["files"]:
            ours = values[entry["segment"]]
            spikes = ours[entry["layers"][-1]][:, : 12 if entry["back_to_back"] else 1]
            feeds = [
                ours[feed["layer"]][:, : spikes.shape[1]].astype(int) * feed["gain"]
                if feed["layer"]
                else np.zeros((*spikes.shape[:2], 1))
                for feed in entry["inputs"]
            ]
            raster = np.concatenate(feeds, -1).T.reshape(-1, spikes[..., 0].size)
            jobs.append((export.index.parent / entry["file"], raster, entry["arguments"]))
            wanted.append(spikes.T.reshape(spikes.shape[-1], -1))
    for job, ours, (theirs, _) in zip(jobs, wanted, run_stock(jobs), strict=True):
        assert 0 < ours.mean() < 1, job[0]
        np.testing.assert_array_equal(theirs, ours, err_msg=str(job[0]))


def chain_of(steps, *layers):
    """Layers of (weight, bias, other arguments of the synapse), each fed by the one before."""
    nodes = [Input("x", np.shape(layers[0][0])[1])]
    for number, (weight, bias, *others) in enumerate(layers):
        synapses = (Synapse(nodes[-1].name, weights(weight), *others),)
        biases = weights(np.broadcast_to(bias, len(weight)))
        nodes.append(Fire(f"n{number}", len(weight), synapses, 4, biases, voltage_decay=300))
    segment = Segment("chain", steps, tuple(nodes), (nodes[-1].name,))
    case = Case(segment, random_inputs(segment, 12))
    return program_of(case), {"chain": case.expected}


def test_exports_give_our_spikes_under_netx(tmp_path):
    _, example, residual = compiled(lambda: Residual(3), (2, 16, 4, 3))
    streamnet = p2s.compile("streamnet-modelnet40")
    chair = p2s.pointcloud.shapes.sample_shapes()["chair"]
    with p2s.Session(residual) as first, p2s.Session(streamnet) as second:
        traced = [
            (residual, first.trace(example.numpy()).values),
            (streamnet, second.trace(chair).values),
        ]
    mixed = 2 * RNG.integers(-4, 6, (4, 4))
    awkward = [
        chain_of(4, ([[-4, 0, 0], [0, -4, -2]], 5), ([[-256, -2], [-2, -2]], 4)),
        chain_of(3, ([[0, 0], [0, 0]], [2, 5]), ([[-255, 0], [-1, -3]], 5)),
        chain_of(4, ([[150, 0], [1, 0]], [-200, -1], 2), ([[2, -254], [4, 2]], 0, 1)),
        chain_of(20, (mixed, 0), (mixed, 1, 0, np.array([[0, 1, 3, 7]]))),
        chain_of(20, (mixed, [5, 0, 0, 3]), (mixed, 0, 0, np.array([[2], [1], [0], [5]]))),
    ]
    assert_netx_agrees(tmp_path, [*traced, *awkward])

    index = json.loads((tmp_path / "1" / "net.json").read_text())
    written = [name for entry in index["files"] for name in entry["layers"]]
    (stage,) = streamnet.chip_stages
    assert written == [node.name for node in stage.segment.nodes if isinstance(node, Fire)]
    assert max(len(entry["layers"]) for entry in index["files"]) > 1
    assert ["pooling" in each["reason"] for each in index["left_out"]] == [True, True]


def test_what_netx_cannot_hold_is_named(tmp_path):
    def fire(name, *synapse):
        return Fire(name, 2, (Synapse("x", weights(PLAIN), *synapse),), 4, weights([0, 0]))

    nodes = (
        Input("x", 2, True, -9, 9),
        fire("plain"),
        fire("fine", -3),
        fire("late", 0, np.array([[63]])),
        Sum("sum", 2, (Synapse("plain", weights(PLAIN)),)),
    )
    segment = Segment("s", 2, nodes, ("sum", "fine", "late"))
    program = program_of(Case(segment, random_inputs(segment, 2)))
    export = export_netx(program, tmp_path)
    assert [entry["layers"] for entry in export.files] == [["plain"]]
    assert export.files[0]["arguments"]["input_message_bits"] == 24
    reasons = {each.layer: each.reason for each in export.left_out}
    assert "exponent -3" in reasons["fine"] and "63 steps" in reasons["late"]
    assert "graded" in reasons["sum"]

    alone = Segment("s", 2, (nodes[0], nodes[2]), ("fine",))
    with pytest.raises(CompileError, match=r"no part .* fine: needs the weight exponent"):
        export_netx(program_of(Case(alone, random_inputs(alone, 2))), tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_the_command_exports_what_it_imports_and_spares_its_input(tmp_path, capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            compile_main([*map(str, arguments), "-o", str(tmp_path / "out.p2s"), "--json"])
        return ended.value.code, *capsys.readouterr()

    original = shutil.copy(NTIDIGITS / "ntidigits.net", tmp_path)
    status, out, _ = call(original, "--input-shape", "64,200", "--netx", tmp_path / "nets")
    (entry,) = json.loads(out)["netx"]["files"]
    assert (status, entry["layers"]) == (0, ["layer2", "layer3", "layer4"])
    again, raster = tmp_path / "nets" / entry["file"], np.load(NTIDIGITS / "input.npy")[:, :400]
    averaged = output(p2s.compile(again), raster).reshape(1, 11, 22, -1).mean(2)
    assert averaged.any()
    np.testing.assert_allclose(averaged, output(p2s.load(tmp_path / "out.p2s"), raster), atol=1e-6)
    status, _, err = call(again, "--netx", tmp_path / "nets")
    assert status == 1 and "would replace" in err
