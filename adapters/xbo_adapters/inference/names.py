"""Heuristics that infer dependencies between hyperparameters from their names.

A name may have a Keras Tuner scope prefix, as in "block_1/units".
"""

import re
from collections.abc import Iterable
from functools import lru_cache

_COUNT_STEMS = {"n", "nb", "no", "num", "number", "count", "depth", "layer", "block", "stage"}
_LAYER_COUNT_STEMS = {*_COUNT_STEMS, "stack"}
_STOP_WORDS = {"n", "nb", "num", "max", "min", "use", "size", "rate", "type", "true", "false"}
_FLAG_STEMS = {"use", "add", "with", "has", "is", "do", "apply", "enable", "enabled", "include"}
_CONVOLUTION_STEMS = {"conv", "convolution", "convolutional", "cnn", "filter"}
_STEMS_BY_LAYER_TYPE = (
    {*_CONVOLUTION_STEMS, "kernel", "channel", "pool"},
    {"dense", "fc", "mlp", "unit", "neuron", "node"},
    {"lstm", "gru", "rnn", "recurrent", "unit"},
)
_LAYER_PROPERTY_STEMS = {
    *("layer", "block", "stage", "hidden", "width", "size", "dim", "head", "stride"),
    *("dropout", "drop", "rate", "activation", "act", "norm", "batchnorm", "bn"),
}.union(*_STEMS_BY_LAYER_TYPE)
_SIZE_STEMS = {"unit", "neuron", "node", "filter", "channel", "size", "width", "dim", "epoch"}
_LAYER_ARGUMENT_STEMS = {"activation", "act", "padding", "initializer", "init"}
_STEMS_BY_CHOICE = {
    "cnn": _CONVOLUTION_STEMS,
    "sgd": {"momentum", "nesterov"},
    "rmsprop": {"momentum", "rho"},
}


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split a snake_case, camelCase or spaced `name` into lower-case words, without digits."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name))


def get_stems(name: str) -> list[str]:
    """Return the singular forms of the words of `name`, without its scope prefix."""
    words = split_words(name.rpartition("/")[2])
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]


def _get_stem_set(name: str) -> set[str]:
    """Return the stems of `name`, including those of its scope prefix."""
    return set(get_stems(name.replace("/", "_")))


def extract_numbers(name: str) -> list[int]:
    """Return the integers in `name`, in order."""
    return list(map(int, re.findall(r"\d+", name)))


def are_names_related(child: str, parent: str, choices: Iterable[object]) -> bool:
    """Return whether names suggest a condition, as `units_2` and `num_layers` do.

    Args:
        child: Name of the conditional hyperparameter.
        parent: Name of the candidate parent.
        choices: The parent's values that activate the child. The choice "svm" matches `svm_C`.
    """
    parent_stems = _get_stem_set(parent)
    if extract_numbers(child) and not extract_numbers(parent) and parent_stems & _COUNT_STEMS:
        return True
    choice_stems = (_get_stem_set(choice) for choice in choices if isinstance(choice, str))
    shared_stems = _get_stem_set(child) & parent_stems.union(*choice_stems)
    return any(len(stem) > 1 for stem in shared_stems - _STOP_WORDS)


def is_layer_count(name: str) -> bool:
    """Return whether `name` resembles `num_layers`, `n_conv`, `blocks` or `depth`."""
    stems = set(get_stems(name))
    return bool(stems & _LAYER_COUNT_STEMS) and not stems & _SIZE_STEMS


def is_layer_property(name: str) -> bool:
    """Return whether `name` refers to a property of a layer, such as its width."""
    return bool(_get_stem_set(name) & _LAYER_PROPERTY_STEMS)


def is_layer_argument(name: str) -> bool:
    """Return whether models usually pass the choice `name` to a layer, rather than branch on it."""
    return bool(set(get_stems(name)) & _LAYER_ARGUMENT_STEMS)


def compute_layer_affinity(count_name: str, member_name: str) -> int:
    """Score whether two names refer to the same type of layer.

    Args:
        count_name: Name of a layer count.
        member_name: Name of a per-layer hyperparameter.

    Returns:
        A positive score for the same type, -1 for different types, and 0 if a type is unknown.
    """
    count_stems, member_stems = _get_stem_set(count_name), _get_stem_set(member_name)
    if shared_stems := count_stems & member_stems - _LAYER_COUNT_STEMS:
        return 1 + len(shared_stems)
    layer_types = [
        {index for index, type_stems in enumerate(_STEMS_BY_LAYER_TYPE) if type_stems & stems}
        for stems in (count_stems, member_stems)
    ]
    return (1 if layer_types[0] & layer_types[1] else -1) if all(layer_types) else 0


def is_named_after_flag(name: str, flag: str) -> bool:
    """Return whether `name` starts with the subject of `flag`: `dropout_rate`, `use_dropout`."""
    subject = [stem for stem in get_stems(flag) if stem not in _FLAG_STEMS]
    has_prefix = bool(subject) and get_stems(name)[: len(subject)] == subject
    return has_prefix and is_in_same_scope(flag, name)


def is_named_after_choice(name: str, choice: object) -> bool:
    """Return whether `name` contains `choice` (`sgd_decay`) or is specific to it (`momentum`)."""
    if not isinstance(choice, str):
        return False
    subject, stems = set(get_stems(choice)), _get_stem_set(name)
    if subject and subject <= stems and set(extract_numbers(choice)) <= set(extract_numbers(name)):
        return True
    specific_stems = stems - _LAYER_COUNT_STEMS
    return bool(specific_stems) and specific_stems <= _STEMS_BY_CHOICE.get(choice.lower(), set())


def is_in_same_scope(parent: str, child: str) -> bool:
    """Return whether the name `child` has the scope prefix and layer numbers of `parent`."""
    scope, numbers = parent.rpartition("/")[0], extract_numbers(parent)
    return child.startswith(scope) and extract_numbers(child)[: len(numbers)] == numbers
