"""The mapper: it chooses lanes, splits populations over cores, and places the cores."""

from p2s.program.mapping.mapper import OBJECTIVES, map_program, pack_program

__all__ = ["OBJECTIVES", "map_program", "pack_program"]
