"""The constants that decide what a report shows and how it is laid out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReportSettings:
    """Selection thresholds and text limits. All are heuristic, not tuned, unless stated.

    A game's magnitude is the sum of its absolute Shapley values.

    Attributes:
        max_rows: Hyperparameters listed in a table or figure before the rest are summed.
        negligible_fraction: Fraction of the magnitude that rounds to zero in the output.
        min_visible_fraction: Fraction of the magnitude above which a Shapley value is listed.
        min_plausible_fraction: Fraction that an interval must reach for its hyperparameter to
            count as possibly important.
        min_interaction_fraction: Fraction of the magnitude above which an interaction is listed.
        target_faithfulness: R² at which the interaction order stops increasing.
        max_order: Highest interaction order considered.
        max_interactions: Number of interactions listed.
        min_held_out_count: Held-out predictions needed to draw their figure.
        gain_tolerance: Relative excess of the best trial's gain over Tunability's total above
            which the report attributes it to noise.
        ablation_tolerance: Relative floating-point tolerance for Ablation to sum to the gain.
        expanded_rule_count: Rules after the first that are shown without being collapsed.
        max_effects: Effect curves in the report.
        min_unvisited_fraction: Narrowest gap between trials that is marked, as a fraction of a
            numeric range; half of it at an end. Narrower gaps occur by chance in a random search.
        max_config_width: Terminal columns for the recommended configuration in the verdict.
        max_names: Names in a list before it is abbreviated.
        max_minor_names_width: Terminal columns for a list of unimportant names.
        line_width: Terminal columns of the printed report.
        score_digits: Minimum significant digits of an objective value.
        config_digits: Significant digits of a value in a configuration table.
        gain_digits: Significant digits of the largest gain in a table.
        fixed_point_range: Magnitudes of gains that are written without an exponent.
    """

    max_rows: int = 8
    negligible_fraction: float = 0.001
    min_visible_fraction: float = 0.01
    min_plausible_fraction: float = 0.1
    min_interaction_fraction: float = 0.05
    target_faithfulness: float = 0.9
    max_order: int = 4
    max_interactions: int = 5
    min_held_out_count: int = 3
    gain_tolerance: float = 0.02
    ablation_tolerance: float = 1e-6
    expanded_rule_count: int = 2
    max_effects: int = 12
    min_unvisited_fraction: float = 0.1
    max_config_width: int = 300
    max_names: int = 8
    max_minor_names_width: int = 110
    line_width: int = 96
    score_digits: int = 4
    config_digits: int = 4
    gain_digits: int = 3
    fixed_point_range: tuple[float, float] = (1e-4, 1e9)


@dataclass(frozen=True)
class ChartSettings:
    """Chart geometry and limits, chosen by eye for laptop and phone screens.

    Sizes are in pixels. Purely cosmetic values, such as marker sizes, stay in the specifications.

    Attributes:
        font_size: Default font size.
        min_font_size: Smallest font size used to fit long names.
        line_height: Height of a text line.
        character_width: Mean character width as a fraction of the font size.
        bold_width_ratio: Width of bold text relative to regular text.
        max_line_length: Characters that fit across a phone screen.
        axis_padding: Margin at each end of an axis, as a fraction of its range.
        max_ticks: Ticks on a logarithmic or integer axis.
        max_labeled_choices: Choices labeled on a heatmap axis.
        min_log_ratio: Ratio of the largest to the smallest score above which a log axis is used.
        min_loss_log_ratio: The same for a loss in an effect chart.
        inlier_fraction: Fraction of the scores, from the best, that is never clipped.
        top_trial_fraction: Fraction of the trials that is highlighted.
        figure_padding: Margin around a standalone figure.
        title_height: Height of a standalone figure's title.
        axis_height: Height of a bar chart's x axis.
        bar_height: Thickness of a Shapley value's bar.
        bar_gap: Space below such a bar.
        range_bar_height: Thickness of a rule range's bar.
        range_bar_gap: Space below such a bar, including its tick labels.
        upset_bars_height: Height of the UpSet plot's bar panel.
        upset_cell_size: Width and height of a cell of its membership matrix.
        max_node_label_length: Characters per line of a node label in the interaction graph.
        effect_height: Height of an effect chart.
        effect_padding: Margin at each end of its y axis, as a fraction of the range.
        min_heatmap_size: Minimum width and height of the heatmap.
        heatmap_margin: Width of its color bar and margins.
    """

    font_size: int = 13
    min_font_size: int = 10
    line_height: int = 17
    character_width: float = 0.55
    bold_width_ratio: float = 1.1
    max_line_length: int = 44
    axis_padding: float = 0.025
    max_ticks: int = 5
    max_labeled_choices: int = 20
    min_log_ratio: float = 30
    min_loss_log_ratio: float = 6
    inlier_fraction: float = 0.9
    top_trial_fraction: float = 0.2
    figure_padding: int = 16
    title_height: int = 34
    axis_height: int = 52
    bar_height: int = 14
    bar_gap: int = 11
    range_bar_height: int = 22
    range_bar_gap: int = 34
    upset_bars_height: int = 170
    upset_cell_size: tuple[int, int] = (26, 24)
    max_node_label_length: int = 18
    effect_height: int = 220
    effect_padding: float = 0.08
    min_heatmap_size: tuple[int, int] = (250, 440)
    heatmap_margin: int = 110


REPORT_SETTINGS = ReportSettings()
CHART_SETTINGS = ChartSettings()
