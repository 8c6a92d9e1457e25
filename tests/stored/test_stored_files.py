"""Files saved in each released format still open, and give the scores that they gave."""

from pathlib import Path

import numpy as np
import pytest
import torch

import p2s
from p2s.models import checkpoint, load_model
from p2s.program import storage

HERE = Path(__file__).parent
each_record = pytest.mark.parametrize(
    "record", sorted(HERE.glob("version-*/*.npz")), ids=lambda path: str(path.relative_to(HERE))
)


def test_the_current_versions_have_stored_files():
    for version in (storage.VERSION, checkpoint.VERSION):
        assert list(HERE.glob(f"version-{version}/*.npz"))


@each_record
def test_a_stored_program_gives_its_scores(record):
    saved, program = np.load(record), p2s.load(record.with_suffix(".p2s"))
    with p2s.Session(program) as session:
        result = session.run(saved["points"])
    assert sum(result.spike_counts.values()) > 0
    assert program.core_map.cores > 0
    np.testing.assert_allclose(result.scores, saved["program"], atol=1e-4)


@each_record
def test_a_stored_checkpoint_gives_its_scores(record):
    saved, model = np.load(record), load_model(record.with_suffix(".pt"))
    with torch.no_grad():
        scores = model.network(torch.tensor(saved["points"]))
    np.testing.assert_allclose(scores, saved["model"], atol=1e-4)
