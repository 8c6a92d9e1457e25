import json
import re
from dataclasses import replace

import numpy as np
import pytest
from lava_support import chain_case, install_standin, program_of
from random_graphs import overflow_cases

import p2s
from p2s.cli import main
from p2s.program.reference import run_segment
from p2s.runtime.lava import circuit_backend
from p2s.runtime.verify import generated

CASE = chain_case(rows=16)


@pytest.fixture
def verify(tmp_path, capsys):
    program_of(CASE, lanes=4).save(path := tmp_path / "program.p2s")

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["verify", str(path), *arguments])
        return stop.value.code, *capsys.readouterr()

    return command


def test_it_reports_what_it_compared(verify):
    status, output, _ = verify("--json")
    record = json.loads(output)
    assert (status, record["identical"], record["lanes"]) == (0, True, {"chain": 4})
    assert (record["samples"], record["layers"], record["values"]) == (3, 3, 3 * 2 * 32 * 4)
    runs = [run_segment(CASE.segment, s.inputs["chain"]) for s in generated(program_of(CASE))]
    assert (
        record["spikes"] == sum(int(run["hidden"].sum() + run["pooled"].sum()) for run in runs) > 0
    )


def test_the_bundled_model_on_real_meshes(verify, data, tmp_path):
    p2s.compile("streamnet-modelnet40").save(tmp_path / "program.p2s")
    status, output, _ = verify(str(data / "native/modelnet_off"), "--json")
    record = json.loads(output)
    assert (status, record["samples"], record["silent_layers"]) == (0, 3, [])


def test_one_flipped_weight_fails_it_and_names_layer_step_and_neuron(verify, monkeypatch):
    hidden = CASE.segment["hidden"]
    weight = hidden.synapses[0].weight.copy()
    neuron, source = np.unravel_index(weight.argmax(), weight.shape)
    weight[neuron, source] *= -1
    flipped = replace(hidden, synapses=(replace(hidden.synapses[0], weight=weight),))
    nodes = tuple(flipped if node is hidden else node for node in CASE.segment.nodes)
    faulty, lower = replace(CASE.segment, nodes=nodes), circuit_backend.lower
    monkeypatch.setattr(circuit_backend, "lower", lambda _, lanes: lower(faulty, lanes))

    inputs = next(generated(program_of(CASE))).inputs["chain"]
    wrong = run_segment(faulty, inputs)["hidden"] != run_segment(CASE.segment, inputs)["hidden"]
    step, row, _ = np.argwhere(wrong)[0]
    status, output, errors = verify("--json")
    assert status == 1
    assert re.fullmatch(
        f"error: .*layer hidden of chain, step {step}, row {row}, neuron {neuron}:.*\n", errors
    )
    record = json.loads(output)
    assert (record["identical"], record["difference"]["differing"]) == (False, wrong.sum())


def test_against_a_board(verify, monkeypatch, tmp_path):
    status, _, errors = verify("--backend", "loihi2", "--partition", "testing")
    assert status == 1 and "lava-loihi" in errors
    install_standin(monkeypatch, tmp_path)
    status, output, _ = verify("--backend", "loihi2", "--partition", "testing", "--limit", "1")
    assert status == 0 and "agrees with the board: 1 sample(s), 1 layer(s)" in output


def test_bad_arguments(verify, tmp_path):
    assert verify("--partition", "testing")[0] == 2
    status, _, errors = verify(str(tmp_path / "absent.npy"))
    assert status == 1 and "absent.npy" in errors


def test_a_file_also_checks_the_run_that_does_not_trace(verify, tmp_path, monkeypatch):
    np.save(path := tmp_path / "input.npy", CASE.inputs["x"])
    status, output, _ = verify(str(path), "--json")
    spikes = CASE.expected["hidden"].sum() + CASE.expected["pooled"].sum()
    assert (status, json.loads(output)["spikes"]) == (0, spikes)

    run = p2s.Session.run_prepared
    monkeypatch.setattr(p2s.Session, "run_prepared", lambda session, x: run(session, 1 - x))
    status, _, errors = verify(str(path))
    assert status == 1 and "differs when it traces" in errors


def test_seeded_input_is_weakened_until_it_fits():
    case = overflow_cases()["current"]
    program = program_of(replace(case, inputs={"x": 0 * case.inputs["x"]}))
    for sample in generated(program):
        assert run_segment(case.segment, sample.inputs["overflow"])["x"].any()
