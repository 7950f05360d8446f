"""Tasks with inert hyperparameters and truncated ranges, and the truth about a rule's claims."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Float, Integer

from benchmarks.families import load_or_compute
from benchmarks.searches import add_noise
from benchmarks.tasks import Task
from xbo_adapters.space.axis import NumberAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_plugins.search.evaluator import vary_column

INERT_PARAMETERS = (
    Float("inert_float", (0.0, 1.0)),
    Integer("inert_integer", (2, 12)),
    Categorical("inert_choice", ["a", "b", "c"]),
)
# The tasks' bounds that their libraries do not let a user move, besides 0 and a count of 1.
HARD_LIMITS = {
    "lower": "num_leaves degree",
    "upper": "subsample colsample_bytree colsample_bylevel max_features sample.fraction mtry.power "
    "max_dropout momentum rate_drop skip_drop glmnet.alpha",
}

# Fractions of the scale: the gap between the best score and the median of the space.
MAX_NO_TUNE_EFFECT = 0.05  # "Does not matter" and "already good" are right below this effect.
MIN_WIDENING_GAIN = 0.005  # A bound note is right above this gain.
# A range is cut where the line through the optimum has lost the first, or else the second.
TRUNCATION_LOSSES = (0.2, 0.07)
MIN_TRUNCATION_COST = 0.05  # The cut must cost this much after the others are tuned again.

_SAMPLE_COUNT = 400
_GRID_SIZE = 21


@dataclass(frozen=True, eq=False)
class Truth:
    """The noise-free scores of `task`. All vectors are filled."""

    task: Task

    @cached_property
    def encoding(self):
        return Encoding(self.task.space)

    @cached_property
    def median(self):
        return np.median(self.sample_scores({}))

    def encode_config(self, config):
        return fill_inactive(self.encoding.encode([config])[0], self.encoding.center)

    def compute_scores(self, vectors):
        frame = self.encoding.to_frame(self.encoding.deactivate(vectors))
        return self.task.objective.to_score(self.task.function(frame))

    def compute_line(self, vector, name, grid):
        return self.compute_scores(vary_column(vector, self.encoding.get_column(name), grid))

    def get_axis(self, name):
        return self.encoding.axes[self.encoding.get_column(name)]

    def sample_scores(self, ranges):
        box = self.encoding.restrict_to(ranges)
        return self.compute_scores(box.sample(_SAMPLE_COUNT, np.random.default_rng(0)))

    def find_optimum(self, ranges):
        """Return the best vector within `ranges` that coordinate ascent finds, and its score."""
        box = self.encoding.restrict_to(ranges)
        vectors = box.sample(4 * _SAMPLE_COUNT, np.random.default_rng(0))
        for _ in range(12):
            best = vectors[(scores := self.compute_scores(vectors)).argmax()]
            columns = np.flatnonzero(~np.isnan(box.deactivate(best[None])[0]))
            lines = [vary_column(best, c, box.axes[c].build_grid(_GRID_SIZE)) for c in columns]
            vectors = np.vstack([best, *lines])
        return best, scores.max()

    def evaluate_rule(self, rule, scale):
        """Quality is 0 if the box's median equals the best trial, and 1 if it is only typical."""
        scores = self.sample_scores(rule.ranges)
        values, (low, high) = self.task.objective.to_value(scores), rule.outcome
        return {
            "quality": 1 - (np.median(scores) - self.median) / scale,
            "inside outcome": np.mean((values >= low) & (values <= high)),
            "outcome width": (high - low) / scale,
            "log10 volume": np.log10(max(rule.coverage, 1e-30)),
        }

    def check_advice(self, config, advice, scale):
        """Return whether the true objective confirms a verdict other than "unclear"."""
        name, vector = advice.within.name, self.encode_config(config)
        axis = self.get_axis(name)
        grid = axis.restrict_to(advice.within.allowed).build_grid(_GRID_SIZE)
        moves = axis.encode([advice.target]) if advice.verdict == "tune" else grid
        scores = self.compute_line(vector, name, np.append(axis.encode([advice.value]), moves))
        if advice.verdict == "tune":
            return bool(scores[1] > scores[0])
        effect = scores.max() - scores[0] if advice.verdict == "already good" else np.ptp(scores)
        return bool(effect < MAX_NO_TUNE_EFFECT * scale)

    def check_bound_note(self, config, term, scale):
        """Return whether widening the bound that `term` touches would improve `config`.

        `task` is the one before truncation. It has no values beyond its own bounds, so there the
        score must be best at the bound and still rise over the last tenth of the range.
        """
        axis, vector = self.get_axis(term.name), self.encode_config(config)
        order = slice(None, None, 1 if term.touches == "upper" else -1)
        inside = axis.restrict_to((term.lower, term.upper)).build_grid(_GRID_SIZE)[order]
        scores, end = self.compute_line(vector, term.name, inside), axis.build_grid(2)[order][-1]
        if not np.isclose(inside[-1], end):
            beyond = axis.snap_coordinates(np.linspace(inside[-1], end, _GRID_SIZE))
            gain = self.compute_line(vector, term.name, beyond).max() - scores.max()
            return bool(gain > MIN_WIDENING_GAIN * scale)
        names = HARD_LIMITS[term.touches].split()
        if term.touches == "lower" and term.lower in (0, int(term.integer)):
            return False
        if term.name in names or term.name.partition(".")[2] in names:
            return False
        gain = scores[-1] - scores[: -max(len(scores) // 10, 1)].max()
        return bool(gain > MIN_WIDENING_GAIN * scale)


def add_inert_parameters(task):
    space = ConfigurationSpace.from_serialized_dict(task.space.to_serialized_dict())
    space.add(INERT_PARAMETERS)
    return replace(task, space=space)


def add_inert_values(task, run, seed):
    """Return the random search `run` as if it had also drawn the inert hyperparameters."""
    encoding = Encoding(add_inert_parameters(replace(task, space=ConfigurationSpace())).space)
    configs = encoding.decode(encoding.sample(len(run.records), np.random.default_rng([seed, 2])))
    return add_inert_parameters(task).build_run_from_trials(
        replace(trial, config={**trial.config, **config})
        for trial, config in zip(run.records, configs, strict=True)
    )


def truncate_task(task, seed):
    """Cut the optimum off up to two ranges, and add noise and the inert hyperparameters.

    Returns:
        The new task, and the bound, "lower" or "upper", that was moved, by name.
    """
    cuts = load_or_compute(f"cuts-{task.name}-{seed}", partial(_select_cuts, Truth(task), seed))
    serialized = task.space.to_serialized_dict()
    for parameter in serialized["hyperparameters"]:
        if parameter["name"] in cuts:
            _, low, high = cuts[parameter["name"]]
            default = min(max(parameter["default_value"], low), high)
            parameter.update(lower=low, upper=high, default_value=default)
    space = ConfigurationSpace.from_serialized_dict(serialized)
    truncated = replace(add_noise(task), name=f"{task.name}-truncated", space=space)
    return add_inert_parameters(truncated), {name: cut[0] for name, cut in cuts.items()}


def _select_cuts(truth, seed):
    """Return (bound, low, high) by name. Each cut costs score, given the other."""
    encoding, cuts = truth.encoding, {}
    optimum, best_score = truth.find_optimum({})
    scale = best_score - truth.median
    columns = np.random.default_rng(seed).permutation(len(optimum))
    for loss, column in product(TRUNCATION_LOSSES, columns):
        axis = encoding.axes[column]
        if loss < TRUNCATION_LOSSES[0] and cuts:
            break
        if len(cuts) == 2 or not isinstance(axis, NumberAxis):
            continue
        grid = axis.build_grid(_GRID_SIZE)
        is_poor = truth.compute_line(optimum, axis.name, grid) < best_score - loss * scale
        # At least a quarter of the range remains.
        below = grid[is_poor & (grid < optimum[column]) & (grid >= 0.25)]
        above = grid[is_poor & (grid > optimum[column]) & (grid <= 0.75)]
        if len(below) or len(above):
            bound, ends = ("upper", [0, below[-1]]) if len(below) else ("lower", [above[0], 1])
            candidate = cuts | {axis.name: (bound, *axis.decode(np.array(ends, float)))}
            vector, score = truth.find_optimum({name: cut[1:] for name, cut in candidate.items()})
            gains = [
                truth.compute_line(vector, name, truth.get_axis(name).build_grid(_GRID_SIZE)).max()
                - score
                for name in candidate
            ]
            if min(*gains, best_score - score) >= MIN_TRUNCATION_COST * scale:
                cuts, optimum, best_score = candidate, vector, score
    return cuts
