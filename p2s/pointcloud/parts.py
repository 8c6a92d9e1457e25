"""A part segmenter's classes are named `category/part`, so its categories follow from them."""

from collections.abc import Sequence


def parts_by_category(classes: Sequence[str]) -> dict[str, list[int]]:
    """Each category's class indices, in the order of the one-hot input; empty if there are none."""
    if not all("/" in name for name in classes):
        return {}
    parts: dict[str, list[int]] = {}
    for index, name in enumerate(classes):
        parts.setdefault(name.partition("/")[0], []).append(index)
    return parts
