"""Centring, scaling and thinning that look at coordinates alone, never at their order."""

import numpy as np
from numba import njit

from p2s.errors import CloudError
from p2s.jit import kernel
from p2s.pointcloud.sorting import stable_order

CELLS_PER_SPREAD = 512
STRAY = 16  # times the mean distance from the centre
# Flat faces often pass through the centre, and must not lie on the border between two cells.
GRID_OFFSET = 0.381966


@njit(error_model="numpy", fastmath={"reassoc", "contract"})
def _sphere(cloud: np.ndarray) -> tuple[float, float, float, float]:
    """The centroid, and the inverse of the radius around it: NaN unless all is finite."""
    # Summing offsets from one point keeps the digits of survey coordinates.
    x0, y0, z0 = np.float64(cloud[0, 0]), np.float64(cloud[0, 1]), np.float64(cloud[0, 2])
    x = y = z = 0.0
    for row in range(len(cloud)):
        x += cloud[row, 0] - x0
        y += cloud[row, 1] - y0
        z += cloud[row, 2] - z0
    x, y, z = x0 + x / len(cloud), y0 + y / len(cloud), z0 + z / len(cloud)
    farthest = 0.0
    for row in range(len(cloud)):
        squared = (cloud[row, 0] - x) ** 2 + (cloud[row, 1] - y) ** 2 + (cloud[row, 2] - z) ** 2
        if squared > farthest:
            farthest = squared
    if not np.isfinite(x + y + z + farthest):
        return x, y, z, np.nan
    return x, y, z, 1 / np.sqrt(farthest) if farthest else 0.0


@kernel
def to_unit_sphere(clouds: np.ndarray, out: np.ndarray) -> bool:
    """Centre and scale x, y, z of `clouds` [B, N, 3+] into `out`; false if one is not finite."""
    for batch in range(len(clouds)):
        cloud, unit = clouds[batch], out[batch]
        x, y, z, scale = _sphere(cloud)
        if np.isnan(scale):
            return False
        for row in range(len(cloud)):
            unit[row, 0] = (cloud[row, 0] - x) * scale
            unit[row, 1] = (cloud[row, 1] - y) * scale
            unit[row, 2] = (cloud[row, 2] - z) * scale
    return True


@njit(error_model="numpy", fastmath={"reassoc", "contract"})
def _bulk(cloud: np.ndarray) -> tuple[float, float, float, float]:
    """The centroid, and the mean distance from it, of the points that are not strays."""
    x, y, z = _sphere(cloud)[:3]
    reach, spread = np.inf, 0.0
    for _ in range(8):
        count = total = farthest = dx = dy = dz = 0.0
        for row in range(len(cloud)):
            a, b, c = cloud[row, 0] - x, cloud[row, 1] - y, cloud[row, 2] - z
            distance = np.sqrt(a * a + b * b + c * c)
            if distance > reach:
                continue
            count += 1
            total += distance
            dx += a
            dy += b
            dz += c
            if distance > farthest:
                farthest = distance
        spread, moved = total / count, np.sqrt(dx * dx + dy * dy + dz * dz) / count
        if farthest <= STRAY * spread and moved <= spread / 2:
            break
        x, y, z = x + dx / count, y + dy / count, z + dz / count
        reach = STRAY * spread
    return x, y, z, spread


@kernel
def _cell_hashes(cloud: np.ndarray) -> np.ndarray:
    """A pseudo-random 32-bit number for each point, the same throughout a cell of a fine grid."""
    x, y, z, spread = _bulk(cloud)
    if not np.isfinite(spread):
        return np.empty(0, np.uint32)
    hashes = np.empty(len(cloud), np.uint32)
    scale = CELLS_PER_SPREAD / spread if spread else 0.0
    for row in range(len(cloud)):
        key = np.uint64(0)
        for axis, centre in enumerate((x, y, z)):
            cell = min(max((cloud[row, axis] - centre) * scale + GRID_OFFSET, -1e6), 1e6)
            key = key << np.uint64(21) | np.uint64(cell + (1 << 20))
        key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's mixer
        key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        hashes[row] = key >> np.uint64(32)
    return hashes


@kernel
def _one_per_cell(cloud: np.ndarray, hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of `rows`, which are sorted by hash, the one with the largest values for each hash."""
    chosen, count = np.empty_like(rows), 0
    for row in rows:
        if count == 0 or hashes[row] != hashes[chosen[count - 1]]:
            chosen[count] = row
            count += 1
            continue
        for column in range(cloud.shape[1]):
            gap = cloud[row, column] - cloud[chosen[count - 1], column]
            if gap > 0:
                chosen[count - 1] = row
            if gap != 0:
                break
    return chosen[:count]


def too_large(cloud: np.ndarray) -> CloudError:
    return CloudError(f"coordinates reach {np.abs(cloud).max():.3g}, and the limit is 1e150")


def random_rows(cloud: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of `cloud` [N, 3+], as if drawn at random, with repeats only if it is too small.

    The draw takes the grid cells with the lowest hashes. So it ignores order, position, unit and
    duplicate points, and rounding the coordinates changes only the few points that change cells.
    """
    if len(cloud) == count:
        return np.arange(count)
    if not len(chosen := _lowest_cells(cloud, count)):
        raise too_large(cloud)
    return chosen[:count] if len(chosen) >= count else np.resize(chosen, count)


@kernel
def _lowest_cells(cloud: np.ndarray, count: int) -> np.ndarray:
    """A row from each of at least `count` cells, or from all, in the order of their hashes."""
    hashes = _cell_hashes(cloud)
    rows, share = np.empty(len(hashes), np.int64), 1.25 * count / len(cloud)
    while True:
        highest, found = int(min(share, 1) * 0xFFFFFFFF), 0
        for row in range(len(hashes)):
            rows[found] = row
            found += hashes[row] <= highest
        by_hash = stable_order(hashes[rows[:found]].astype(np.int64))
        chosen = _one_per_cell(cloud, hashes, rows[by_hash])
        if len(chosen) >= count or share >= 1:
            return chosen
        share *= 4
