"""Reading one YAML file of unknown origin, within limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from sapg_torchrl.errors import UsageError, require

MAX_BYTES = 128 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Measures each node as if its aliases were written out, before anything is built."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.repeated: list[str] = []
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        too_deep = f"it is nested more than {MAX_DEPTH} levels deep"
        alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        require(self._depth <= MAX_DEPTH, too_deep)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if alias:
            require(node in self._extents, "an alias in it contains itself")
            return node
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [part for pair in node.value for part in pair]
            self._note_repeats(children[::2])
        size = 1 + sum(self._extents[child][0] for child in children)
        height = 1 + max((self._extents[child][1] for child in children), default=0)
        require(height <= MAX_DEPTH, too_deep)
        require(size <= MAX_VALUES, f"it holds more than {MAX_VALUES} values, aliases expanded")
        self._extents[node] = size, height
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def _note_repeats(self, keys: list[yaml.Node]) -> None:
        lines: dict[str, int] = {}
        for key in keys:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in lines:
                    self.repeated.append(f"{key.value}, line {lines[key.value]}")
                lines[key.value] = key.start_mark.line + 1


# YAML 1.1 takes 3e-4 for text.
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor(_TAG + "timestamp", _Loader.construct_yaml_str)
for _name in ("binary", "set", "omap", "pairs"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_undefined)
# Isaac Lab's dumps have these.
_Loader.add_constructor(_TAG + "python/tuple", _Loader.construct_yaml_seq)


def read(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a file's mapping, and the keys in it that a later one of the same name replaces."""
    try:
        require(path.is_file(), "there is no such file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        require(len(data) <= MAX_BYTES, f"it is larger than {MAX_BYTES // 1024} KiB")
        loader = _Loader(data)
        content = loader.get_single_data()
        require(isinstance(content, dict), "it is not a mapping of keys to values")
    # PyYAML lets the last three through from a value that does not fit its tag.
    except (OSError, yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise UsageError(
            f"Cannot read {path}: {cause}. Give an rl_games config, as plain YAML in UTF-8."
        ) from error
    return content, loader.repeated
