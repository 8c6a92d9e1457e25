"""Runs each section in a process of its own, and prints the table in Markdown."""

import multiprocessing
import os
import platform
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import measure
from p2s.files import replacing
from p2s.runtime.workers import usable_cores

SECTIONS = (
    "layers",
    "labels",
    "simulator",
    "netx",
    "peak",
    "threads",
    "geometry",
    "commands",
    "memory",
    "training",
    "reading",
)
_LIBRARIES = ("numba", "onnxruntime", "torch", "spikingjelly", "lava-nc")


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--threads", type=click.IntRange(1), default=2, show_default=True)
@click.option("--only", metavar="PATTERN", help="Only the networks whose title matches.")
@click.option("--cpu-time", is_flag=True, help="Count processor time, to tune on a busy machine.")
@click.option("--keep", type=click.Path(path_type=Path), help="Reuse compiled programs from here.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Also write the table here.")
def main(
    sections: tuple[str, ...],
    threads: int,
    only: str | None,
    cpu_time: bool,
    keep: Path | None,
    output: Path | None,
) -> None:
    """Time p2s against its peers: all SECTIONS, or those named."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the peers' BLAS
        os.environ.pop(name, None)
    for name in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    os.environ[measure.ONLY] = only or ""
    lines, failed = [measure.HEADER], []
    print(measure.HEADER, flush=True)
    with tempfile.TemporaryDirectory(prefix="p2s-bench-") as folder:
        os.environ[measure.SCRATCH] = str(keep or folder)
        measure.scratch().mkdir(parents=True, exist_ok=True)
        for section in sections or SECTIONS:
            started = time.perf_counter()
            try:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    lines += process.submit(
                        measure.run_section, section, threads, cpu_time
                    ).result()
            except Exception as error:
                failed.append(section)
                print(f"{section} failed: {error.__cause__ or error}", file=sys.stderr)
            print(f"{section}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
    lines.append(f"\n{_setting(threads, cpu_time)}")
    print(lines[-1])
    if output:
        with replacing(output) as path:
            path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    if failed:
        raise click.ClickException(f"these sections failed: {', '.join(failed)}")


def _setting(threads: int, cpu_time: bool) -> str:
    facts = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", facts.read_text()) if facts.exists() else None
    processor = named[1] if named else platform.processor()
    return (
        f"{processor}, {usable_cores()} cores, threads: {threads}, "
        f"{'processor' if cpu_time else 'wall'} time; Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in _LIBRARIES)}."
    )


if __name__ == "__main__":
    main()
