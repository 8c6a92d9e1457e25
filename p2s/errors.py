"""Everything that p2s raises on purpose.

A message is one line: where, what was found, the limit, and the remedy.
"""


class P2SError(Exception):
    """A fault that the user can act on. The commands print it without a traceback."""


class CloudError(P2SError):
    """A point cloud, or the file that holds it, cannot be used."""


class DataError(P2SError):
    """A data set is missing or is not in a known layout."""


class ModelError(P2SError):
    """A checkpoint, recipe or module cannot be used."""


class CompileError(P2SError):
    """A model cannot become a faithful program."""


class TargetError(P2SError):
    """A hardware profile is invalid, or a program does not fit it."""


class ProgramError(P2SError):
    """A program, or the file that holds it, is invalid."""


class RangeError(P2SError):
    """A value does not fit the chip's arithmetic."""


class BackendError(P2SError):
    """A back end is missing, has crashed or has stalled."""


class OutputError(P2SError):
    """A result cannot be written."""
