"""Time and peak memory of `p2s run` on very large clouds. It exits 1 if a limit is passed.

python -m benchmarks.scale [--model MODEL] [--segmenter MODEL]
"""

import argparse
import io
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import p2s
from p2s.cli import main as p2s_main
from p2s.pointcloud.mesh import sample_surface
from p2s.pointcloud.shapes import shape_mesh

POINTS = 10_000_000
MEMORY_LIMIT = 2e9
SCENE_POINTS = 120_000
SLOWDOWN_LIMIT = 12


def _command(*arguments: object) -> str:
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        p2s_main(list(map(str, arguments)))
    if not output.getvalue():
        raise RuntimeError(f"p2s {arguments} failed")
    return output.getvalue()


def _run(program: Path, small: Path, file: Path, *options: object) -> tuple[str, float, int]:
    """The result, seconds and peak bytes. The run on `small` takes start-up out of the time."""
    _command("run", program, small)
    started = time.perf_counter()
    result = _command("run", program, file, *options)
    seconds = time.perf_counter() - started
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return result.removeprefix(f"{file}: ").partition(";")[0], seconds, int(peak) * 1024


def run_afresh(*arguments: object) -> tuple[str, float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, *arguments).result()  # type: ignore[arg-type]


def large_files(model: str, folder: Path) -> bool:
    from benchmarks.reading import CASES, write

    p2s.compile(model).save(program := folder / "classifier.p2s")
    chair = shape_mesh("chair")
    points = np.concatenate([sample_surface(chair, POINTS // 20, n).points for n in range(20)])
    np.save(small := folder / "small.npy", points[:2000])
    print(f"| {POINTS:,} points of a chair | File | Label | Time | Peak memory |")
    print("|---|---|---|---|---|")
    peaks = []
    for name, (title, _) in CASES.items():
        write(file := folder / name, points)
        label, seconds, peak = run_afresh(program, small, file)
        size = f"{file.stat().st_size / 1e6:,.0f} MB"
        print(f"| {title} | {size} | {label} | {seconds:.1f} s | {peak / 1e9:.2f} GB |", flush=True)
        peaks.append(peak)
        file.unlink()
    return max(peaks) < MEMORY_LIMIT


def street(blocks: int) -> np.ndarray:
    """Ground and a row of house fronts, 100 m to a block, as x, y, z and remission."""
    random = np.random.default_rng(0)
    scan = random.random((blocks * SCENE_POINTS, 4)) * [100 * blocks, 20, 0.05, 1]
    scan[::3, 1:3] = scan[::3, 2:0:-1] * [1, 0.4]
    return scan.astype("<f4")


def large_scenes(model: str | None, folder: Path) -> bool:
    if model is None:
        _command("init", "spikenet-small-semantickitti", "-o", model := str(folder / "scene.pt"))
    p2s.compile(model).save(program := folder / "segmenter.p2s")
    street(1)[:5000].tofile(small := folder / "small.bin")
    print("\n| Scene | Time | Peak memory |\n|---|---|---|")
    times = []
    for blocks in (1, 10):
        street(blocks).tofile(scan := folder / "scan.bin")
        _, seconds, peak = run_afresh(program, small, scan, "-o", folder / "scan.label")
        print(f"| {blocks * SCENE_POINTS:,} points | {seconds:.1f} s | {peak / 1e9:.2f} GB |")
        times.append(seconds)
    print(f"\nTen times the scene takes {times[1] / times[0]:.1f} times as long.")
    return times[1] <= SLOWDOWN_LIMIT * times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="streamnet-modelnet40")
    parser.add_argument("--segmenter", help="for KITTI scans; by default an untrained small one")
    parser.add_argument("--only", choices=["files", "scenes"])
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        files = options.only == "scenes" or large_files(options.model, Path(folder))
        scenes = options.only == "files" or large_scenes(options.segmenter, Path(folder))
    sys.exit(not (files and scenes))


if __name__ == "__main__":
    main()
