from standin_board import CyclicBuffer

__all__ = ["CyclicBuffer"]
