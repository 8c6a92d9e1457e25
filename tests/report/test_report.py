import json
from dataclasses import replace
from html.parser import HTMLParser
from io import StringIO

import numpy as np
import pytest
from lava_support import chain_case, install_standin, program_of
from mapped import changed
from random_graphs import Case, weights
from rich.console import Console

import p2s
from p2s.cli import main
from p2s.errors import CloudError
from p2s.hw_profiles import load_target
from p2s.pointcloud.preprocess import Preprocessing
from p2s.program.crossing import Layout, Receive, Send
from p2s.program.graph import Fire, Input, Segment, Synapse
from p2s.program.mapping import map_program, pack_program
from p2s.program.program import ChipStage, HostNode, Program, Tensor
from p2s.report import compile_report, profile
from p2s.report.words import headlines, si
from p2s.runtime.lava import Board

PROFILE_KEYS = {
    "synaptic_ops": int,
    "host_macs": int,
    "chip_energy_j": float,
    "chip_energy_range_j": list,
    "system_energy_j": float,
    "latency_s": float,
    "measured": bool,
}
HOSTILE = '</title><script>alert("x")</script>[red]\x1b[2J{{ 7 * 7 }}"\'>'


def height_program(layer="high", target="loihi2"):
    """One neuron for each of 64 points, which fires in the upper part of the cloud."""
    nodes = (
        Input("xyz", 3, graded=True, low=-100, high=100),
        Fire(layer, 1, (Synapse("xyz", weights([[0, 0, 2]])),), 0, weights([0])),
    )
    ones = np.ones(1, np.float32)
    into, out = (Layout((-1, 64, width), (1, -1, width), (0, 1, 2)) for width in (3, 1))
    send = Send("clouds", "xyz", into, np.full(3, 100, np.float32), reason=layer)
    receive = Receive(layer, "scores", out, ones, 0 * ones, reason="it is the result")
    stage = ChipStage(Segment("segment", 1, nodes, (layer,)), (send,), (receive,), 64)
    program = Program(
        layer,
        "tensor",
        (Tensor("clouds", (-1, 64, 3)),),
        "scores",
        (stage,),
        load_target(target).model_dump(mode="json"),
        preprocessing=Preprocessing(64),
        host_nodes=(HostNode(layer, layer, 1000),),
    )
    return map_program(program, [])


def text_of(report, width=200):
    console = Console(file=StringIO(), width=width)
    report.show(console)
    return console.file.getvalue()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code, *capsys.readouterr()


@pytest.fixture
def saved(tmp_path):
    pack_program(program_of(chain_case())).save(tmp_path / "chain.p2s")
    return tmp_path / "chain.p2s"


def test_the_compile_record_has_its_keys_and_need_against_limit():
    record = compile_report(height_program()).record()
    assert json.loads(json.dumps(record)) == record
    assert (record["cores"], record["chips"], record["chip_segments"]) == (1, 1, 1)
    assert record["host_nodes"] == [{"name": "high", "reason": "high", "macs": 1000}]
    crossings = [
        (each["direction"], each["values"], each["reason"]) for each in record["crossings"]
    ]
    assert crossings == [("to_chip", 192, "high"), ("to_host", 64, "it is the result")]
    (layer,) = record["layers"]
    assert layer["fit"]["neurons"] == {"need": layer["lanes"], "limit": 4096}


def test_a_profile_has_its_keys_and_its_parts_add_up():
    record = profile(height_program()).record()
    assert json.loads(json.dumps(record, allow_nan=False)) == record
    assert {key: type(record[key]) for key in PROFILE_KEYS} == PROFILE_KEYS
    assert (record["measured"], record["samples"], record["host_macs"]) == (False, 10, 1000)
    for name, unit in (("chip_energy", "j"), ("system_energy", "j"), ("latency", "s")):
        whole, (low, high) = record[f"{name}_{unit}"], record[f"{name}_range_{unit}"]
        assert sum(record[f"{name}_by_cause_{unit}"].values()) == pytest.approx(whole)
        assert 0 < low <= whole <= high
    dynamic = sum(layer["energy_j"] for layer in record["layers"])
    rest = sum(record["chip_energy_by_cause_j"][cause] for cause in ("input", "static power"))
    assert dynamic + rest == pytest.approx(record["chip_energy_j"])
    assert record["latency_by_link_s"]["ethernet"] < record["latency_s"]


def test_figures_are_the_mean_over_the_clouds_however_they_are_given(tmp_path):
    program, clouds = height_program(), np.random.default_rng(0).normal(size=(3, 64, 3)) ** 3
    singles = [profile(program, cloud).record()["chip_energy_j"] for cloud in clouds]
    assert len(set(singles)) == 3
    np.save(tmp_path / "clouds.npy", clouds)
    for inputs in (clouds, list(clouds), tmp_path, [str(tmp_path / "clouds.npy")]):
        assert profile(program, inputs).record()["chip_energy_j"] == pytest.approx(np.mean(singles))
    assert profile(program, clouds, limit=1).record()["chip_energy_j"] == singles[0]
    with pytest.raises(CloudError, match="nothing to profile"):
        profile(program, [])


def test_points_are_coloured_by_their_own_rows():
    (cloud,) = profile(height_program(), np.random.default_rng(0).normal(size=(64, 3))).clouds
    np.testing.assert_array_equal(cloud.rates, cloud.sites[:, 2] > 0.005)


@pytest.mark.parametrize("make", [compile_report, profile])
def test_names_stay_text_and_the_page_fetches_nothing(make):
    report = make(height_program(HOSTILE))
    page = Page(report.html())
    assert HOSTILE in page.text
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes and "url(" not in page.text
    assert page.tags.count("g") == report.record()["cores"]
    shown = text_of(report)
    assert "\x1b" not in shown and r"[red]\x1b[2J" in shown


def test_system_energy_stands_beside_chip_energy_and_both_are_called_estimates():
    report = profile(height_program())
    record = report.record()
    for text in (text_of(report), Page(report.html()).text):
        assert (
            si(record["chip_energy_j"], "J") in text and si(record["system_energy_j"], "J") in text
        )
        assert "Estimated" in text and "Measured" not in text and "45 nm" in text


def test_the_headlines_fit_80_columns_and_show_what_a_board_is_likely_to_get():
    report = profile(map_program(program_of(chain_case()), [], optimize="energy"))
    figures = report.figures
    figures["packed"] |= {"cores": 99, "chip_energy_j": 4e-4}
    rows = {label: rest for label, *rest in headlines(figures)}
    assert list(rows)[:3] == ["Chip energy", "Chip energy, packed", "System energy"]
    assert rows["Chip energy, packed"][0] == "400 µJ" and "99 cores" in text_of(report)
    times = figures["chip_energy_j"] / figures["formula_45nm_chip_energy_j"]
    assert f"{times:,.0f}× lower" in rows["Papers' 45 nm formula"][1]
    assert all(word in text_of(report, width=80) for _, word in rows.values())


def test_an_ethernet_target_is_compared_with_the_board_over_the_link_that_the_board_used(
    tmp_path, monkeypatch
):
    install_standin(monkeypatch, tmp_path)
    program = pack_program(program_of(chain_case(), target="vpx"))
    assert "slower embedded link" in text_of(compile_report(program))
    report = profile(program, backend="loihi2", board=Board(partition="testing"))
    estimate = report.record()["estimate"]
    assert estimate["latency_s"] == estimate["latency_by_link_s"]["embedded"]
    assert f"embedded link; estimated {si(estimate['latency_s'], 's')}" in text_of(report)


def test_a_program_with_nothing_for_the_chip_says_so():
    program = map_program(replace(height_program(), stages=(), output="clouds"), [])
    report = profile(program)
    assert (report.record()["chip_energy_j"], report.record()["synaptic_ops"]) == (0, 0)
    assert report.record()["system_energy_j"] > 0
    assert "link" not in text_of(report) and "0 J" not in text_of(report)
    for each in (report, compile_report(program)):
        assert "Nothing runs on the chip" in text_of(each)
        assert "Nothing runs on the chip" in each.html()


def test_warnings_name_loihi_1_and_outputs_that_the_host_cannot_hear():
    case = chain_case()
    binary = Case(Segment("chain", 2, case.segment.nodes[:2], ("hidden",)), case.inputs)
    (note,) = compile_report(pack_program(program_of(binary, target="loihi1"))).record()["warnings"]
    assert "mapping and estimates only" in note
    for counters, notes in ((8, 0), (7, 1)):
        program = program_of(binary, target=changed(embedded={"outputs_per_chip": counters}))
        assert len(compile_report(pack_program(program)).record()["warnings"]) == notes


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (8.5e-4, "J", "850 µJ"),
        (0.9996, "s", "1 s"),
        (0, "J", "0 J"),
        (-0.006, "W", "-6 mW"),
        (4321, "s", "4,320 s"),
        (6.7e6, "", "6.7 M"),
        (12, "", "12"),
    ],
)
def test_figures_get_three_digits_and_a_prefix(value, unit, text):
    assert si(value, unit) == text


def test_the_command_prints_json_alone_and_writes_the_page(saved, tmp_path, capsys):
    np.save(tmp_path / "in.npy", chain_case().inputs["x"])
    page = tmp_path / "report.html"
    status, out, _ = run(capsys, "profile", saved, tmp_path / "in.npy", "--json", "--html", page)
    assert status == 0 and PROFILE_KEYS.keys() <= json.loads(out).keys()
    assert "Core map" in page.read_text(encoding="utf-8")
    assert "random spikes" in run(capsys, "profile", saved)[1]


def test_lava_gives_the_counts_that_the_fast_engine_does(saved):
    fast, lava = (profile(p2s.load(saved), backend=name).record() for name in ("fast", "lava"))
    assert fast["synaptic_ops"] == lava["synaptic_ops"] > 0
    assert (fast["chip_energy_j"], False) == (lava["chip_energy_j"], lava["measured"])


def test_bad_arguments_give_one_line_and_harm_nothing(saved, tmp_path, capsys):
    np.save(tmp_path / "shape.npy", np.zeros(3))
    (tmp_path / "junk.npy").write_text("junk")
    before = saved.read_bytes()
    for arguments, message in (
        (["profile", saved, "--html", saved], "would replace"),
        (["profile", saved, "--html", tmp_path / "none" / "x.html"], "cannot write"),
        (["profile", saved, tmp_path / "shape.npy"], "takes input of shape"),
        (["profile", saved, tmp_path / "junk.npy"], "junk.npy"),
        (["profile", saved, tmp_path / "missing.npy"], "missing.npy"),
        (["profile", saved, "--backend", "loihi2", "--partition", "testing"], "lava-loihi"),
        (["calibrate", saved, "-o", tmp_path / "my.toml"], "holds no readings"),
    ):
        status, out, error = run(capsys, *arguments)
        assert (status, out, error.count("\n")) == (1, "", 1) and message in error
    assert saved.read_bytes() == before and not (tmp_path / "my.toml").exists()


def test_a_board_is_measured_beside_the_estimate_and_calibrates_a_target(
    saved, tmp_path, capsys, monkeypatch
):
    install_standin(monkeypatch, tmp_path, idle_w=2.4, replay_w=2.9, replay_us=5.0)
    readings, page, toml = (tmp_path / name for name in ("run.json", "run.html", "lab.toml"))
    board = ["--backend", "loihi2", "--partition", "testing", "--board-chips", 8]
    outputs = ["--readings", readings, "--html", page, "--json"]
    status, out, error = run(capsys, "profile", saved, *board, *outputs)
    assert status == 0, error
    record = json.loads(out)
    steps, drain = (record["segments"][0][key] for key in ("steps", "drain_steps"))
    assert {key: type(record[key]) for key in PROFILE_KEYS} == PROFILE_KEYS and record["measured"]
    assert record["chip_energy_j"] == pytest.approx((0.3 + 0.5) * steps * 5e-6)
    assert record["latency_s"] == pytest.approx((steps + drain) * 8e-3 + record["host_time_s"])
    host_j = record["host_time_s"] * (record["host_power_w"] + 0.3)
    assert record["system_energy_j"] == pytest.approx(0.35 * (steps + drain) * 8e-3 + host_j)
    assert not [key for key in record if "_by_" in key or key == "packed"], "these are estimates"
    assert record["estimate"]["chip_energy_j"] == profile(p2s.load(saved)).record()["chip_energy_j"]
    assert "Measured on testing" in page.read_text(encoding="utf-8")

    assert run(capsys, "calibrate", readings, "-o", toml)[0] == 0
    fitted = profile(pack_program(program_of(chain_case(), target=toml))).record()
    assert load_target(toml).energy.static_w == pytest.approx(0.3)
    assert not fitted["measured"]
    assert fitted["chip_time_s"] == pytest.approx(record["chip_time_s"], rel=0.01)
