"""Results as Markdown tables, printed row by row as they are measured."""


def print_table(header, rows):
    """Print the column names in `header`, then each of `rows` as soon as it is produced."""
    print("|", " | ".join(map(str, header)), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(_format_cell, row)), "|", flush=True)
    print(flush=True)


def print_frame(frame):
    """Print a DataFrame, with its index as the first columns."""
    frame = frame.reset_index()
    print_table(frame.columns, frame.itertuples(index=False))


def _format_cell(value):
    return f"{value:.3g}".replace("nan", "–") if isinstance(value, float) else str(value)
