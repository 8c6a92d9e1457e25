"""The trained models that ship with p2s. Each has a card beside it, of the same name."""

from pathlib import Path

FOLDER = Path(__file__).parent


def bundled_models() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.pt"))


def bundled_path(name: str) -> Path:
    return FOLDER / f"{name}.pt"
