"""`p2s list` and `p2s doctor`: what there is, and what is missing."""

import platform
from importlib import metadata

import click

from p2s.cli.common import emit, json_option


@click.command()
@json_option
def list_names(as_json: bool) -> None:
    """List the recipes, bundled models and targets."""
    from p2s.hw_profiles import target_names
    from p2s.models.bundled import bundled_models
    from p2s.training.recipe import recipe_names

    names = {"recipes": recipe_names(), "models": bundled_models(), "targets": target_names()}
    if as_json:
        emit(names)
        return
    for heading, entries in names.items():
        click.echo("\n  ".join([f"{heading.capitalize()}:", *entries]))


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Show what is installed, and how to get what is not."""
    from p2s.runtime.lava.compat import INSTALL_COMMAND

    optional = {
        "lava-nc": ("--backend lava and p2s verify", INSTALL_COMMAND),
        "lava-dl": ("SLAYER models", INSTALL_COMMAND),
        "lava-loihi": ("--backend loihi2", "Intel supplies it to INRC members only"),
        "spikingjelly": ("SpikingJelly models", "pip install spikingjelly"),
        "nir": ("p2s-compile --nir", "pip install nir"),
    }
    required = {
        "torch": ("training and compiling", "pip install 'torch>=2.10'"),
        "numba": ("the fast engine", "pip install numba"),
        "onnxruntime": ("float layers on the host", "pip install onnxruntime"),
    }
    packages = [
        {"name": name, "version": version, "for": purpose, "install": None if usable else remedy}
        for name, (purpose, remedy) in (required | optional).items()
        for version, usable in [_installed(name)]
    ]
    versions = {"p2s": metadata.version("p2s"), "python": platform.python_version()}
    if as_json:
        emit({**versions, "packages": packages})
        return
    click.echo(f"p2s {versions['p2s']} on Python {versions['python']}")
    for each in packages:
        click.echo(f"  {each['name']:<13} {each['version'] or 'missing':<12} for {each['for']}")
        if each["install"]:
            click.echo(f"  {'':<13} → {each['install']}")


def _installed(package: str) -> tuple[str | None, bool]:
    """The version that is installed, and whether it will do."""
    from packaging.version import Version

    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        return None, False
    return version, package != "torch" or Version(version) >= Version("2.10")
