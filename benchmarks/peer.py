"""`hypershap` 0.0.6 on a fitted model, with its default 10,000 random configurations."""

import time

import numpy as np
from ConfigSpace import Configuration
from hypershap import games, task

from xbo_plugins.shapley.coalitions import to_membership

TIMED_COALITIONS = 16
_GAMES = {
    "tunability": (games.TunabilityGame, task.TunabilityExplanationTask),
    "mistunability": (games.MistunabilityGame, task.MistunabilityExplanationTask),
    "sensitivity": (games.SensitivityGame, task.SensitivityExplanationTask),
    "ablation": (games.AblationGame, task.AblationExplanationTask),
}


class PeerGame:
    """One game of the peer package, evaluated on a few coalitions.

    Attributes:
        timed_masks: The bit masks of the evaluated coalitions.
        timed_values: Their values.
        seconds: CPU time extrapolated to all coalitions, excluding the interaction indices.
    """

    def __init__(self, name, model, space, target=None):
        game_class, task_class = _GAMES[name]
        surrogate = task.ExplanationTask.from_base_model(space, model).surrogate_model
        configs = [space.get_default_configuration()]
        configs += [Configuration(space, target)] if target else []
        membership = to_membership(np.arange(2 ** len(space)), len(space))
        self.timed_masks = np.random.default_rng(0).choice(len(membership), TIMED_COALITIONS, False)

        start = time.process_time()
        self._game = game_class(task_class(space, surrogate, *configs))
        setup_end = time.process_time()
        self.timed_values = self._game(membership[self.timed_masks])
        seconds_per_coalition = (time.process_time() - setup_end) / TIMED_COALITIONS
        self.seconds = setup_end - start + seconds_per_coalition * len(membership)

    @property
    def sample(self):
        """The random configurations that it blends with the baseline for every coalition."""
        return self._game.cs_searcher.random_sample
