"""From a model to a program."""

from p2s.compiler.pipeline import compile

__all__ = ["compile"]
