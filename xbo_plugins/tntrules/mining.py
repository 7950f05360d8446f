"""The entry point of TNTRules (Chakraborty, Wirth and Seifert)."""

from typing import Any

from xbo_plugins.results.rule import RuleSet
from xbo_plugins.search.problem import Problem
from xbo_plugins.tntrules.options import RuleOptions
from xbo_plugins.tntrules.paper import mine_paper_rules
from xbo_plugins.tntrules.refined import mine_refined_rules
from xbo_plugins.tntrules.scale import RuleEvaluator


def find_rules(problem: Problem, *, method: str = "refined", **options: Any) -> RuleSet:
    """Find IF–THEN rules that describe the good ranges of a problem.

    Args:
        problem: The surrogate, space and trials.
        method: `"refined"`, or `"paper"` for the paper's Algorithm 1.
        **options: Any of the following, with defaults in parentheses.

            - `tolerance` (0.1; refined only): the score that a rule may lose, as a fraction of the
              gap between a typical configuration and the best. Smaller is tighter.
            - `linkage` (`"ward"`), `distance` (`"mahalanobis"` or `"euclidean"`) and `pruning`
              (`"variance"` or `"distance"`): how samples are clustered.
            - `threshold` (0.01; the paper's method tunes it with NSGA-II): where the cluster
              tree is pruned, from 0 to 1.
            - `weights` (0.2, 0.2, 0.1, 0.5): of coverage, support, confidence and relevance in a
              rule's interestingness.
            - `min_interestingness` (0; 0.4 for the paper's method): rules below it are dropped.

    Returns:
        The rules, best first. Empty if the surrogate is flat.
    """
    rule_options = RuleOptions.from_keywords(method, options)
    if not problem.encoding.players:
        return RuleSet()
    mine_rules = mine_paper_rules if method == "paper" else mine_refined_rules
    return mine_rules(RuleEvaluator(problem), rule_options)
