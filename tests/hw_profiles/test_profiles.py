from pathlib import Path

import pytest

from p2s.errors import TargetError
from p2s.hw_profiles import Target, load_target, save_target, target_names
from p2s.hw_profiles.manual import manual


def write(path, *lines):
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.parametrize("name", target_names())
def test_a_bundled_target_survives_json_and_toml(name, tmp_path):
    target = load_target(name)
    assert Target.model_validate(target.model_dump(mode="json")) == target
    save_target(target, tmp_path / f"{name}.toml")
    assert load_target(tmp_path / f"{name}.toml") == target


@pytest.mark.parametrize("name", target_names())
def test_no_cost_is_dearer_at_the_low_end_or_cheaper_at_the_high_end(name):
    target = load_target(name)
    columns = (target.at("low"), target, target.at("high"))
    for low, nominal, high in zip(*(each.figures() for each in columns), strict=True):
        assert low[1] <= nominal[1] <= high[1], nominal[0]


def test_boards_have_their_chips_and_loihi_1_has_no_lava_route():
    chips = {"oheo-gulch": 1, "kapoho-point": 8, "vpx": 16, "nahuku": 32}
    assert {name: load_target(name).board.chips for name in chips} == chips
    for name in target_names():
        target, second = load_target(name), name not in ("loihi1", "nahuku")
        assert (target.lava, target.arithmetic.graded_spikes) == (second, second)


def test_loihi_2_events_cost_what_loihi_1s_do_times_one_factor():
    own = {"scale", "static_w", "worst_op_pj"}
    first, second = (load_target(name).energy for name in ("loihi1", "loihi2"))
    assert first.model_dump(exclude=own) == second.model_dump(exclude=own)


def test_a_file_extends_another_beside_it(tmp_path):
    line = 'neurons = { value = 8192, unit = "neuron", source = "the brief" }'
    write(tmp_path / "base.toml", 'extends = "oheo-gulch"', "[core]", line)
    target = load_target(
        write(tmp_path / "mine.toml", 'extends = "base.toml"', 'link = "ethernet"')
    )
    assert (target.name, target.core.neurons, target.board.chips) == ("mine", 8192, 1)
    assert (target.link, target.provenance["core.neurons"].source) == ("ethernet", "the brief")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[core]\nneurons = { value = 5, unit = "neuron" }', "core.neurons.source: Field required"),
        ('[core]\nneurons = { value = 5, source = "me" }', 'give it in "neuron"'),
        ('[time]\nupdate_ns = { value = 5, unit = "µs", source = "me" }', 'give it in "ns"'),
        ("[core]\nneurons = 5", r"write core.neurons as \{ value"),
        (
            '[core]\nneurons = { value = 0, unit = "neuron", source = "me" }',
            "greater than or equal",
        ),
        ('[core]\nneurons = { value = 1.5, unit = "neuron", source = "me" }', "valid integer"),
        ('[core]\nnerons = { value = 5, unit = "neuron", source = "me" }', "core.nerons: Extra"),
        ('[time]\nupdate_ns = { value = nan, unit = "ns", source = "me" }', "finite"),
        ('[time]\nupdate_ns = { value = 5, high = 4, unit = "ns", source = "me" }', "own range"),
        ('[time]\nbarrier_ns = { value = 5, low = 0, unit = "ns", source = "me" }', "barrier_ns"),
        ('[chip]\ncores = { value = 129, unit = "core", source = "me" }', "mesh's 128 places"),
        ('[arithmetic]\nweight_bits = { value = 7, unit = "bit", source = "me" }', "hold 128"),
        ('link = "ethernet"', r"no \[ethernet\] table"),
        ("core = 3", "core is not of the kind"),
        ("[provenance]\nx = { value = 1 }", "mine.toml"),
        ("[core", "cannot read the target"),
    ],
)
def test_a_faulty_file_gets_one_line_that_names_it(text, message, tmp_path):
    with pytest.raises(TargetError, match=message) as caught:
        load_target(write(tmp_path / "mine.toml", 'extends = "loihi1"', text))
    assert "mine.toml" in str(caught.value) and "\n" not in str(caught.value)


def test_missing_empty_binary_and_circular_files_are_refused(tmp_path):
    with pytest.raises(TargetError, match=r"no target loihi3: .*`p2s list`"):
        load_target("loihi3")
    with pytest.raises(TargetError, match="Field required"):
        load_target(write(tmp_path / "empty.toml"))
    with pytest.raises(TargetError, match="extend: Extra"):
        load_target(write(tmp_path / "misspelt.toml", 'extend = "loihi2"'))
    with pytest.raises(TargetError, match="extends itself"):
        load_target(write(tmp_path / "loop.toml", 'extends = "loop.toml"'))
    (tmp_path / "binary.toml").write_bytes(b"\xff\xfe")
    with pytest.raises(TargetError, match="cannot read"):
        load_target(tmp_path / "binary.toml")


def test_the_manual_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "targets.md"
    assert page.read_text(encoding="utf-8") == manual(), "run python -m p2s.hw_profiles.manual"
