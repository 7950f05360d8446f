"""`compare_runs`: what changed between two searches."""

from collections.abc import Sequence
from typing import Any

from xbo_adapters.errors import OptionError, join_names
from xbo_adapters.run import Run
from xbo_adapters.sources import load
from xbo_plugins._utils.runtime import limit_blas_threads
from xbo_plugins._utils.validation import check_options, split_options
from xbo_plugins.comparison.changes import (
    ObjectiveComparison,
    compare_hyperparameters,
    compare_objectives,
    transfer_best,
)
from xbo_plugins.comparison.side import FittedSearch
from xbo_plugins.explainer.core import Explainer
from xbo_plugins.results.comparison import RunComparison
from xbo_plugins.results.explanation import Explanation
from xbo_plugins.surrogates.fitting import get_family


@limit_blas_threads()
def compare_runs(
    before: Any, after: Any, *, study: str | Sequence[str] | None = None, **options: Any
) -> RunComparison:
    """Find the importances and good ranges that moved, and what the old best loses now.

    Args:
        before: The earlier search; see `Explainer`.
        after: The later search. Its source and its space may differ.
        study: The name of the study in both sources, or one name for each.
        **options: See `Explainer`. They apply to both searches.

    Raises:
        OptionError: If the searches have opposite directions, or share no hyperparameter.
    """
    check_options(options)
    studies: list[Any] = list(study) if isinstance(study, list | tuple) else [study] * 2
    if len(studies) != 2:
        raise OptionError(f"study must be one name, or one for each search, got {study!r}.")
    read_options, fit_options = split_options(options)
    runs = _match_objectives(
        *(
            load(x, study=name, **read_options)
            for x, name in zip((before, after), studies, strict=True)
        ),
        is_selected=options.get("objective") is not None,
    )
    if get_family(options.get("surrogate", "auto")).requires_live_source:
        raise OptionError("A comparison needs the same kind of model twice. Omit surrogate=.")
    explainers = [Explainer(run, objective=run.objective_index, **fit_options) for run in runs]
    old, new = (FittedSearch(x.estimator, x.best_vector) for x in explainers)
    earlier, later = (explainer.explain() for explainer in explainers)
    has_evidence = "none" not in (earlier.trust.level, later.trust.level)
    objectives = compare_objectives(old, new) if has_evidence else ObjectiveComparison()
    changes = compare_hyperparameters(old, new, objectives) if has_evidence else {}
    common_model = objectives.common_model
    return RunComparison(
        before=earlier,
        after=later,
        has_objective_changed=objectives.has_changed,
        hyperparameters=changes,
        old_best=None if later.trust.level == "none" else transfer_best(old, new, common_model),
        notes=_describe_differences(earlier, later),
    )


def _match_objectives(before: Run, after: Run, *, is_selected: bool) -> tuple[Run, Run]:
    """Select an objective that the runs share by name, unless one `is_selected`, and check them."""
    names = [x.name for x in before.objectives if x.name in [y.name for y in after.objectives]]
    if names and not is_selected:
        before, after = before.select(names[0]), after.select(names[0])
    if before.direction != after.direction:
        raise OptionError(
            f"The earlier search was run to {before.direction} {before.objective!r} and the later "
            f"to {after.direction} {after.objective!r}. Choose a common metric with objective=."
        )
    if set(before.space).isdisjoint(after.space):
        raise OptionError(
            f"The searches share no hyperparameter: {list(before.space)} and {list(after.space)}. "
            "Compare searches of the same model."
        )
    return before, after


def _describe_differences(before: Explanation, after: Explanation) -> tuple[str, ...]:
    """Describe how the objectives, budgets and spaces of two explanations differ."""
    old, new = ({item.name: item for item in x.hyperparameters} for x in (before, after))
    notes = []
    if before.objective != after.objective:
        notes.append(f"The objective was {before.objective}, and is now {after.objective}.")
    if before.budget != after.budget:
        notes.append(f"The explained budget was {before.budget}, and is now {after.budget}.")
    if added := [name for name in new if name not in old]:
        notes.append(f"Only the later search has {join_names(added)}.")
    if removed := [name for name in old if name not in new]:
        notes.append(f"Only the earlier search has {join_names(removed)}.")
    if resized := [name for name in old if name in new and old[name] != new[name]]:
        notes.append(
            f"The ranges of {join_names(resized)} differ, so importances are compared within the "
            "values that both searches allow."
        )
    if before.baseline.config != after.baseline.config:
        notes.append("Both importances are measured from the earlier search's baseline.")
    return tuple(notes)
