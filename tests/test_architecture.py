"""Imports point downward without cycles, and heavy libraries load only when used."""

import ast
import re
import subprocess
import sys
import tomllib
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLUGINS, ADAPTERS = ROOT / "xbo_plugins", ROOT / "adapters" / "xbo_adapters"

# Lowest first. A package imports from earlier lines only, so packages on one line are independent.
LAYERS = {
    "xbo_adapters": (
        "errors arrays",
        "space",
        "objective trial",
        "run request protocols",
        "inference",
        "sources",
        "__init__",
    ),
    "xbo_plugins": (
        "_utils _version",
        "shapley",
        "results",
        "surrogates",
        "search",
        "optimizers",
        "hypershap tntrules",
        "uncertainty",
        "decisions",
        "pareto comparison",
        "report",
        "figures",
        "explainer",
        "integration",
        "optuna keras_tuner smac",
        "cli",
        "__init__ __main__",
    ),
}
RANKS = {
    (distribution, package): (distribution_index, layer_index)
    for distribution_index, (distribution, layers) in enumerate(LAYERS.items())
    for layer_index, layer in enumerate(layers)
    for package in layer.split()
}
FRAMEWORKS = {"optuna", "keras_tuner", "keras", "tensorflow", "torch", "smac", "ray"}
HEAVY_LIBRARIES = {"shapiq", "pymoo", "plotly", "sklearn", "matplotlib"}
# Installed by an extra, or used only if present.
OPTIONAL_LIBRARIES = {"optuna_dashboard", "rich", "tensorboard"}
DISTRIBUTION_NAMES = {"sklearn": "scikit-learn", "yaml": "pyyaml"}
MODULE_PATHS = {
    ".".join(path.relative_to(root.parent).with_suffix("").parts): path
    for root in (ADAPTERS, PLUGINS)
    for path in sorted(root.rglob("*.py"))
}


@cache
def list_imports(module):
    """Return every dotted name that a module imports, in functions and for typing too."""
    names = set()
    for node in ast.walk(ast.parse(MODULE_PATHS[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def resolve_module(name):
    """Return the project's module that defines a dotted name; None for another library's."""
    parent = name.rpartition(".")[0]
    candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
    return next((candidate for candidate in candidates if candidate in MODULE_PATHS), None)


def build_import_graph():
    """Map each module to those it imports, without the lazy import by which a result prints."""
    graph = {
        module: set(map(resolve_module, list_imports(module))) - {None, module}
        for module in MODULE_PATHS
    }
    display = "xbo_plugins.results.base"
    graph[display] = {name for name in graph[display] if not name.startswith("xbo_plugins.report.")}
    return graph


def get_package(module):
    return tuple(module.split(".")[:2])


def list_loaded_libraries(code, *arguments):
    report = "import sys; print(*{name.partition('.')[0] for name in sys.modules})"
    command = [sys.executable, "-c", f"{code}\n{report}", *arguments]
    return set(subprocess.check_output(command, text=True).split())


def test_every_package_has_a_layer():
    assert set(map(get_package, MODULE_PATHS)) == set(RANKS)


def test_packages_import_only_from_lower_layers():
    violations = [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if get_package(imported) != get_package(module)
        and RANKS[get_package(imported)] >= RANKS[get_package(module)]
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    try:
        TopologicalSorter(build_import_graph()).prepare()
    except CycleError as error:
        pytest.fail(f"Import cycle: {' <- '.join(error.args[1])}")


def test_sources_do_not_import_each_other():
    source_names = {path.parent.name for path in ADAPTERS.glob("sources/*/__init__.py")}

    def get_source_name(module):
        _, package, name, *_ = *module.split("."), ""
        return name if package == "sources" and name in source_names else None

    violations = [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if get_source_name(module)
        and get_source_name(imported) not in (None, get_source_name(module))
    ]
    assert violations == []


@pytest.mark.parametrize("package", ["shapley", "search", "hypershap", "tntrules"])
def test_algorithms_import_neither_runs_nor_frameworks(package):
    modules = [name for name in MODULE_PATHS if get_package(name) == ("xbo_plugins", package)]
    names = {name for module in modules for name in list_imports(module)}
    forbidden_packages = {("xbo_adapters", name) for name in ("run", "sources", "trial")}
    assert not forbidden_packages & set(map(get_package, names))
    assert not FRAMEWORKS & {name.partition(".")[0] for name in names}


def test_declared_dependencies_are_the_imported_libraries():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    imported = {name.partition(".")[0] for module in MODULE_PATHS for name in list_imports(module)}
    imported -= {*sys.stdlib_module_names, *LAYERS, *FRAMEWORKS, *OPTIONAL_LIBRARIES}
    imported.add("yaml")  # By ConfigurationSpace.from_yaml.
    assert declared == {DISTRIBUTION_NAMES.get(name, name) for name in imported}


@pytest.mark.parametrize("module", ["", ".optuna", ".keras_tuner", ".smac"])
def test_package_import_loads_no_dependency(module):
    loaded = list_loaded_libraries(f"import xbo_plugins{module}") - list_loaded_libraries("")
    assert loaded - sys.stdlib_module_names <= {"xbo_plugins", "xbo_adapters"}


@pytest.mark.parametrize(
    "run",
    [
        "optuna/sqlite-3.0-conditional/optuna-prepared.db",
        "keras_tuner/hyperband-cyp",
        "smac/v1-mlp",
    ],
)
def test_explaining_a_saved_search_loads_no_framework_or_plotting_library(data_directory, run):
    code = "import sys, xbo_plugins; str(xbo_plugins.explain(sys.argv[1]))"
    loaded = list_loaded_libraries(code, data_directory / "runs" / run)
    assert not loaded & (FRAMEWORKS | HEAVY_LIBRARIES)
