"""Running circuits through Lava: on its CPU simulator, or on a Loihi 2 board."""

from p2s.runtime.lava.board import Board, Loihi2Backend
from p2s.runtime.lava.compat import INSTALL_COMMAND
from p2s.runtime.lava.simulator import LavaBackend

__all__ = ["INSTALL_COMMAND", "Board", "LavaBackend", "Loihi2Backend"]
