"""What a session promises: a result depends on its cloud alone, however it is asked for."""

import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import p2s
from p2s.errors import BackendError, CloudError, RangeError
from p2s.pointcloud.rows import Rows
from p2s.pointcloud.shapes import sample_shapes
from p2s.runtime import session as session_module
from p2s.runtime.fast import job, workspace
from p2s.runtime.workers import Workers
from p2s.training.recipe import load_recipe
from p2s.training.starting import untrained_model

POINTS = 96
CLOUDS = np.stack(list(sample_shapes(POINTS).values())[:7])
TINY = {
    "streamnet-modelnet40": "patches=12 neighbours=4 local=20 width=24 features=40 head=8 steps=2",
    "spikenet-shapenetpart": "width=4 stages=1 centres=12 neighbours=4",
}


@cache
def tiny(recipe):
    settings = [f"network.{each}" for each in TINY[recipe].split()]
    settings += [f"preprocessing.points={POINTS}", "preprocessing.features=[]"]
    return p2s.compile(untrained_model(load_recipe(recipe, settings)))


@pytest.fixture
def classifier():
    with p2s.Session(tiny("streamnet-modelnet40"), threads=2) as session:
        yield session


@pytest.fixture
def segmenter():
    with p2s.Session(tiny("spikenet-shapenetpart"), threads=2) as session:
        yield session


def assert_same(parts, whole):
    np.testing.assert_allclose(np.concatenate([p.scores for p in parts]), whole.scores, atol=1e-4)
    assert whole.spike_counts
    for layer, counts in whole.spike_counts.items():
        assert np.concatenate([p.spike_counts[layer] for p in parts]).tolist() == counts.tolist()


def test_a_cloud_gives_the_same_alone_in_a_batch_and_in_a_stream(classifier):
    batch = classifier.run(CLOUDS)
    assert batch.scores.shape == (7, 40) and batch.labels.shape == (7,)
    assert len({scores.tobytes() for scores in batch.scores}) > 3
    assert_same([classifier.run(cloud) for cloud in CLOUDS], batch)
    assert_same(list(classifier.stream(CLOUDS)), batch)
    assert_same(list(classifier.stream([CLOUDS[:3], CLOUDS[3], CLOUDS[4:]])), batch)


@pytest.mark.parametrize(("backend", "threads"), [("fast", 1), ("fast", 5), ("reference", 2)])
def test_threads_and_back_ends_agree(classifier, backend, threads, monkeypatch):
    expected = classifier.run(CLOUDS)
    monkeypatch.setattr(job, "_WORTH_SHARING", 0)
    monkeypatch.setattr(session_module, "_VALUES_AT_ONCE", 20_000)
    with p2s.Session(classifier.program, backend, threads) as other:
        assert_same([other.run(CLOUDS)], expected)
        assert_same([other.run(cloud) for cloud in CLOUDS], expected)


@pytest.mark.parametrize("name", ["spikenet-small-modelnet40", "p2sreslnet-small-modelnet40"])
def test_input_that_is_worked_out_in_parts_gives_the_same(name, monkeypatch):
    program, clouds = p2s.compile(name), np.stack(list(sample_shapes().values())[:3])
    with p2s.Session(program, "reference") as session:
        expected = session.run(clouds)
    asked, room = [], Rows.room
    monkeypatch.setattr(Rows, "room", lambda rows, size: asked.append(size) or room(rows, size))
    monkeypatch.setattr(job, "_WORTH_SHARING", 0)
    monkeypatch.setattr(job, "_ROWS_BYTES", 0)
    monkeypatch.setattr(workspace, "_MOST_BYTES", 30_000)
    for threads in (1, 5):
        with p2s.Session(program, threads=threads) as session:
            assert_same([session.run(clouds)], expected)
    assert min(asked) <= 16


def test_a_faulty_cloud_in_a_batch_is_refused_whichever_thread_prepares_it(classifier):
    clouds = CLOUDS.copy()
    clouds[-1] = np.nan
    with pytest.raises(CloudError, match="finite"):
        classifier.run(clouds)


def test_order_position_and_unit_change_nothing(classifier):
    shuffled = np.random.default_rng(0).permutation(CLOUDS, axis=1)
    assert_same([classifier.run(shuffled * 1000 + [5e4, -300, 7])], classifier.run(CLOUDS))


def test_a_trace_holds_the_spikes_that_a_run_counts(classifier):
    (values,) = classifier.trace(CLOUDS[0]).values.values()
    for layer, counts in classifier.run(CLOUDS[0]).spike_counts.items():
        assert counts.tolist() == [values[layer].sum()]


def test_a_stream_answers_before_the_next_cloud_comes(classifier):
    answered = threading.Event()

    def sensor():
        frame = CLOUDS[0].copy()
        yield frame
        frame[:] = CLOUDS[1]  # as a driver refills its buffer
        assert answered.wait(60)
        yield frame

    results = classifier.stream(sensor())
    first = next(results)
    answered.set()
    assert_same([first, *results], classifier.run(CLOUDS[:2]))


def test_a_stream_gives_the_results_before_a_bad_cloud(classifier):
    results = classifier.stream([*CLOUDS[:3], np.zeros((5, 2)), CLOUDS[3]])
    assert_same([next(results) for _ in range(3)], classifier.run(CLOUDS[:3]))
    with pytest.raises(CloudError, match="shape"):
        next(results)


def test_a_fault_inside_a_batch_comes_at_its_place(classifier):
    items = [classifier.prepare(cloud) for cloud in CLOUDS[:3]]
    items[2][0][0, 0, 0] = np.nan
    results = iter(classifier._run_together(items))
    assert_same([next(results), next(results)], classifier.run(CLOUDS[:2]))
    with pytest.raises(CloudError, match="not a number"):
        next(results)


def test_a_segmenter_labels_the_callers_own_points(segmenter):
    clouds = np.stack(list(sample_shapes(250).values())[:2])
    clouds[1, 7] = np.nan
    names = [segmenter.program.classes[index].partition("/")[0] for index in (0, -1)]
    result = segmenter.run(clouds, category=names)
    assert result.labels.shape == (2, 250) and result.scores.shape == (2, 250, 50)
    assert result.labels[1, 7] == -1
    for name, labels in zip(names, result.labels, strict=True):
        assert all(segmenter.program.classes[each].startswith(name) for each in labels[labels >= 0])
    assert_same(
        [segmenter.run(clouds[0], category=0), segmenter.run(clouds[1], category=15)], result
    )
    streamed = segmenter.stream(clouds, category=names[0])
    assert_same(list(streamed), segmenter.run(clouds, category=names[0]))


@pytest.mark.parametrize("category", [None, "boat", 16, [0, 1, 2]])
def test_a_segmenter_needs_its_category(segmenter, category):
    with pytest.raises(CloudError, match="categor"):
        segmenter.run(CLOUDS[:2], category=category)


@pytest.mark.parametrize(
    "call",
    [
        lambda session: session.run(),
        lambda session: session.run(CLOUDS, CLOUDS),
        lambda session: session.run(CLOUDS[:0]),
        lambda session: session.run("chair"),
        lambda session: session.run(CLOUDS, category="chair"),
        lambda session: session.run_prepared(CLOUDS[:, :50]),
        lambda session: session.run_prepared(CLOUDS[:0]),
        lambda session: session.run_prepared(CLOUDS.astype(complex)),
    ],
)
def test_bad_input_is_refused(classifier, call):
    with pytest.raises(CloudError):
        call(classifier)


def test_bad_settings_and_use_after_closing_are_refused(classifier):
    with pytest.raises(BackendError, match="no back end"):
        p2s.Session(classifier.program, "quick")
    with pytest.raises(BackendError, match="at least 1"):
        p2s.Session(classifier.program, threads=0)
    classifier.close()
    for clouds in (CLOUDS[0], CLOUDS):
        with pytest.raises(BackendError, match="closed"):
            classifier.run(clouds)


def test_a_classifier_of_tiles_counts_the_spikes_of_each(classifier):
    tiled = replace(classifier.program.preprocessing, voxel=0.01)
    scenes = np.random.default_rng(0).random((3, 3 * POINTS, 3))
    with p2s.Session(replace(classifier.program, preprocessing=tiled), threads=2) as session:
        (tiles,) = session.prepare(scenes)
        assert len(tiles) > len(scenes)
        assert_same([session.run_prepared(tile[None]) for tile in tiles], session.run(scenes))


def test_workers_nest_and_keep_to_their_number():
    workers, lock, busy, most = Workers(3), threading.Lock(), set(), 0

    def inner(number):
        nonlocal most
        with lock:
            busy.add(threading.get_ident())
            most = max(most, len(busy))
        threading.Event().wait(0.002)
        with lock:
            busy.remove(threading.get_ident())
        return number

    sums = workers.map(lambda count: sum(workers.map(inner, range(count))), range(9))
    assert sums == [sum(range(count)) for count in range(9)]
    assert most <= 3
    workers.close()


def test_workers_raise_the_earliest_error():
    second_has_failed = threading.Event()

    def work(number):
        if number == 0:
            second_has_failed.wait(60)
        second_has_failed.set()
        raise RangeError(str(number))

    with pytest.raises(RangeError, match="0"):
        Workers(2).map(work, range(50))
