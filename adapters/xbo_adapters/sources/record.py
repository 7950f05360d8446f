"""The record with which a source declares its inputs and its optional capabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any

from xbo_adapters.errors import import_extra
from xbo_adapters.request import ReadOptions

if TYPE_CHECKING:
    from xbo_adapters.protocols import Driver, NativeModel
    from xbo_adapters.run import Run


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A kind of search that can be read. Each source package defines one, as `SOURCE`.

    Defining it must not import the framework, pandas or ConfigSpace; see `lazy_function`.

    Attributes:
        name: The package name, which is also `Run.framework`.
        display_name: The name in reports and error messages.
        description: The accepted inputs, as a phrase that completes "Pass ...".
        detect: Returns whether an existing `Path` or a live object belongs to this source. It must
            be cheap and must not import the framework. It never receives a URL.
        read: Reads a live object, a URL or an existing `Path`, without modifying it.
        rejection_hints: Maps file suffixes to a sentence on why `detect` rejects such a file. It is
            added to the error if no other source accepts the file.
        url_schemes: The accepted URL schemes, in lower case and without a "+driver" suffix.
        marker_file: Name of the file that identifies a run directory. If set, the registry detects
            such directories, and a `Path` passed to `read` is the selected run directory.
        protected_files: Glob patterns of the search's files, which output must never overwrite.
        selects_objective: Whether `read` applies `ReadOptions.objective` itself.
        has_columns: Whether `read` applies `hyperparameters` and the `TableKeywords` itself.
        framework_module: The framework's top-level module.
        extra: The extra of `xbo-plugins` that installs the framework.
        describe_native_model: Returns a snapshot of the model of a live search, given its run.
        build_driver: Wraps one of the framework's optimizers for the Optimizer Bias game.
        named_optimizers: Maps optimizer names to attribute paths in `framework_module`.
    """

    name: str
    display_name: str
    description: str
    detect: Callable[[Any], bool]
    read: Callable[[Any, ReadOptions], "Run"]
    rejection_hints: Mapping[str, str] = field(default_factory=dict)
    url_schemes: tuple[str, ...] = ()
    marker_file: str | None = None
    protected_files: tuple[str, ...] = ()
    selects_objective: bool = False
    has_columns: bool = False
    framework_module: str | None = None
    extra: str | None = None
    describe_native_model: Callable[[Any, "Run"], "NativeModel"] | None = None
    build_driver: Callable[[Any], "Driver"] | None = None
    named_optimizers: Mapping[str, str] = field(default_factory=dict)

    def import_framework(self) -> ModuleType:
        """Import `framework_module`, or raise MissingExtraError with the install command."""
        return import_extra(self.framework_module or self.name, self.extra or self.name)

    def load_optimizer(self, name: str) -> Any:
        """Import the optimizer class for `name`, a key of `named_optimizers`."""
        return attrgetter(self.named_optimizers[name])(self.import_framework())

    def is_framework_class(self, cls: type) -> bool:
        """Return whether `cls` or one of its base classes is defined by the framework."""
        return self.framework_module in {base.__module__.partition(".")[0] for base in cls.__mro__}


def lazy_function(module: str, name: str) -> Callable[..., Any]:
    """Return a picklable proxy of the function `name`, which imports `module` when called."""
    return partial(_import_and_call, module, name)


def _import_and_call(module: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(import_module(module), name)(*args, **kwargs)
