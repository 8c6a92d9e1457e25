"""The probes, in their documented units: watts for the whole board, and microseconds."""

import numpy as np
from standin_board import SETTINGS

SAMPLES_PER_SECOND = 100


class Loihi2Power:
    def __init__(self, num_steps):
        self.num_steps = num_steps

    def read(self, mode, steps):
        assert steps == self.num_steps
        samples = int(steps * SETTINGS[f"{mode}_us"] * 1e-6 * SAMPLES_PER_SECOND) // 2 * 2
        ripple = 0.01 * (-1.0) ** np.arange(samples if SETTINGS["has_meter"] else 0)
        self.static_total_power = SETTINGS["idle_w"]
        self.total_power = SETTINGS[f"{mode}_w"] + ripple


class Loihi2ExecutionTime:
    def read(self, mode, steps):
        self.avg_time_per_step = np.float64(SETTINGS[f"{mode}_us"])


class Loihi2Activity:
    """Totals over the run, for three cores on each chip in use."""

    def read(self, mode, steps):
        self.chip_idx, self.core_idx = np.divmod(np.arange(3 * SETTINGS["chips_in_use"]), 3)
        each = np.full(len(self.core_idx), steps)
        self.syn_ops, self.dendrite_updates = 100 * each, 20 * each
        self.spikes_in, self.axon_out = 7 * each, 3 * each
