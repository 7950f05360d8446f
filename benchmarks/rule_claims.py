"""How often are rule 1's outcome, its verdicts and its bound notes right?

python -m benchmarks.rule_claims [outcomes advice bounds] [--development] [--seeds N]
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

import xbo_plugins as xbo
from benchmarks.claims import iter_searches, run_parts
from benchmarks.rule_cases import (
    INERT_PARAMETERS,
    Truth,
    add_inert_parameters,
    add_inert_values,
    truncate_task,
)
from benchmarks.searches import load_run, verify_run
from benchmarks.tables import print_frame
from xbo_adapters.run import Run


@dataclass(frozen=True, eq=False)
class Case:
    """A search, with the truth about it.

    Attributes:
        search: The scenario's label.
        run: The trials.
        truth: The task that was searched.
        full_truth: That task before truncation.
        cuts: The bound that truncation moved, by name; None if the task was not truncated.
    """

    search: str
    run: Run
    truth: Truth
    full_truth: Truth
    cuts: dict | None = None

    @property
    def labels(self):
        return {"family": self.truth.task.name.split("/")[0], "search": self.search}

    @cached_property
    def explainer(self):
        return xbo.Explainer(self.run)

    @cached_property
    def rules(self):
        return self.explainer.rules()

    @cached_property
    def config(self):
        """The configuration that rule 1's advice refers to."""
        rule = self.rules[0]
        return rule.anchor | {name: advice.value for name, advice in rule.advice.items()}

    @cached_property
    def scale(self):
        """The gap between the true scores of the best of the trials and of the space's median."""
        vectors = np.nan_to_num(self.explainer.problem.observed)
        return self.truth.compute_scores(vectors).max() - self.truth.median


def iter_cases(family, seed_count):
    """Yield the shared scenarios, and searches of truncated tasks with inert hyperparameters.

    An adaptive sampler would not have drawn inert values uniformly, so among the shared scenarios
    only the random searches get them.
    """
    for task, sampler, disturbance, seed in iter_searches([family], seed_count):
        run, label = load_run(task, sampler, disturbance, seed), f"{sampler}, {disturbance}"
        truth = Truth(add_inert_parameters(task) if sampler == "random" else task)
        run = add_inert_values(task, run, seed) if sampler == "random" else run
        yield Case(label, run, truth, truth)
        if disturbance == "noise":
            truncated, cuts = truncate_task(task, seed)
            truths = Truth(truncated), Truth(add_inert_parameters(task))
            run = load_run(truncated, sampler, "none", seed)
            yield Case(f"{sampler}, truncated", run, *truths, cuts)
            if sampler == "tpe":
                yield Case(
                    "verified, truncated", verify_run(truncated, run, seed=seed), *truths, cuts
                )


@cache
def load_cases(family, seed_count):
    return list(iter_cases(family, seed_count))


def list_cases(families, seed_count):
    return [case for family in families for case in load_cases(family, seed_count)]


def print_means(rows, **counted_columns):
    """Print the means of `rows` by family and by search, with counts of the named columns."""
    frame = pd.DataFrame(rows or {"family": [], "search": []})
    frame = frame.assign(**{name: np.nan for name in counted_columns.values() if name not in frame})
    for key in ("family", "search"):
        groups = frame.groupby(key)
        counts = {label: groups[column].count() for label, column in counted_columns.items()}
        print_frame(groups.mean(numeric_only=True).round(3).assign(**counts))


def measure_outcomes(families, seed_count):
    rows = []
    for case in list_cases(families, seed_count):
        if case.rules:
            rows.append(case.labels | case.truth.evaluate_rule(case.rules[0], case.scale))
    print_means(rows, rules="quality")


def measure_advice(families, seed_count):
    """Check each verdict of rule 1. An inert hyperparameter without a rule counts as missed."""
    rows = []
    for case in list_cases(families, seed_count):
        advice = case.rules[0].advice if case.rules else {}
        for item in advice.values():
            if item.verdict != "unclear":
                is_right = case.truth.check_advice(case.config, item, case.scale)
                rows.append(case.labels | {item.verdict: float(is_right)})
        if case.search.startswith(("random", "verified")):
            for parameter in INERT_PARAMETERS:
                is_found, is_flat = (
                    _get_verdict(rules, parameter.name) == "does not matter"
                    for rules in (case.rules, case.explainer.estimator.rules)
                )
                rows.append(
                    case.labels
                    | {"inert found": float(is_found), "before the share check": float(is_flat)}
                )
    print_means(rows, verdicts="does not matter", inert="inert found")


def _get_verdict(rules, name):
    return rules[0].advice[name].verdict if rules and name in rules[0].advice else None


def measure_bounds(families, seed_count):
    """Check every note on the truncated tasks, also those on ranges that were not cut."""
    rows = []
    for case in list_cases(families, seed_count):
        if case.cuts is None:
            continue
        terms = [term for rule in case.rules[:1] for term in rule.terms if term.touches]
        for term in terms:
            is_right = case.full_truth.check_bound_note(case.config, term, case.scale)
            rows.append(case.labels | {"right": float(is_right)})
        notes = {(term.name, term.touches) for term in terms}
        rows += [case.labels | {"found": float(cut in notes)} for cut in case.cuts.items()]
    print_means(rows, notes="right", cuts="found")


if __name__ == "__main__":
    run_parts({"outcomes": measure_outcomes, "advice": measure_advice, "bounds": measure_bounds})
