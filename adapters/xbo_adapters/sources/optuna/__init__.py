"""Optuna: a live study, a storage URL, a SQLite file or a journal file."""

from xbo_adapters.sources.record import Source, lazy_function

SOURCE = Source(
    name="optuna",
    display_name="Optuna",
    description="an Optuna study, or its storage URL, database or journal file",
    detect=lazy_function(f"{__name__}.convert", "is_optuna_source"),
    read=lazy_function(f"{__name__}.convert", "read_run"),
    rejection_hints=dict.fromkeys(
        (".db", ".sqlite", ".sqlite3"),
        "It is not an Optuna storage: it has no tables of studies and trials.",
    ),
    url_schemes=("sqlite", "mysql", "mariadb", "postgresql", "cockroachdb", "mssql", "oracle"),
    selects_objective=True,
    framework_module="optuna",
    extra="optuna",
    describe_native_model=lazy_function(f"{__name__}.native_model", "read_native_model"),
    build_driver=lazy_function(f"{__name__}.optimizer", "create_driver"),
    named_optimizers={"tpe": "samplers.TPESampler"},
)
