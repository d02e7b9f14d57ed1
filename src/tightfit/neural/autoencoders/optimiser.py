"""The optimiser whose gradient comes from an autoencoder's loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.neural.autoencoders.problem import Batch
from tightfit.neural.backpropagation import Optimiser, backward
from tightfit.neural.training import Task, TrainingSettings


class AutoencoderOptimiser(Optimiser):
    """Sparse rows are made dense a batch at a time, as the output is."""

    def __init__(self, task: Task, weights: Sequence[Array], settings: TrainingSettings) -> None:
        super().__init__(task, weights, settings)
        self._counted = task.rows.counted.astype(np.float32)
        self._strengths = np.array(task.strengths, np.float32)[:, None]
        self._shares = (task.rows.weight / self.batch_size).astype(np.float32)
        self._gradients = self.unpack(self.gradient)

    def _find_gradient(self, flat: Array, rows: Array, noise: Any, totals: Array) -> None:
        batch, share = Batch(self.task.rows.take(rows), noise, self._counted), self._shares[rows]
        terms, pullback = self.task.objective.terms(self.unpack(flat), batch)
        pullback(self._strengths * share, self._gradients, backward)
        totals += terms @ share
