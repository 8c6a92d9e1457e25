import numpy as np
import pytest

from p2s.pointcloud.sorting import stable_order


@pytest.mark.parametrize("count", [0, 1, 7, 300, 5001])
@pytest.mark.parametrize("largest", [0, 5, 2**14, 2**32 - 1, 2**63 - 1])
def test_the_order_is_numpys_stable_one(count, largest):
    rng = np.random.default_rng(count)
    keys = rng.choice(rng.integers(largest, size=count // 2 + 1, endpoint=True), count)
    np.testing.assert_array_equal(stable_order(keys), keys.argsort(kind="stable"))
