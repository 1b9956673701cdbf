"""Which modules are alive, and what they and their tensors are called."""

import gc
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from twinrun.recording.recorder.tags import Tags
from twinrun.recording.recorder.torch_compat import buffers_of, children_of, name_in_parent, parameters_of


@dataclass
class Model:
    """A module that is part of no other. It keeps its modules' tables of tensors, and so outlives them."""

    name: str
    location: str
    tables: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # with the prefix of their names


class ModuleRegistry:
    def __init__(self, late: bool) -> None:
        self._locations: Tags[str] = Tags()
        self._models: list[Model] = []
        self._names: dict[int, str] = {}
        self._counted = -1  # how many modules there were
        self._must_search = late  # for modules that were made before the recording began

    def knows(self, module: nn.Module) -> bool:
        return id(module) in self._locations.entries

    def note(self, module: nn.Module, location: str) -> None:
        """A module has been made, or has got a child."""
        if not self.knows(module):
            self._locations.set(module, location)
        self._counted = -1

    def name_of(self, module: nn.Module) -> str:
        self.models()
        return self._names.get(id(module)) or type(module).__name__

    def tensor_names(self) -> dict[int, str]:
        tables = [table for model in reversed(self.models()) for table in reversed(model.tables)]
        return {id(tensor): prefix + key for prefix, table in tables for key, tensor in table.items()}

    def models(self, keep_dead: bool = False) -> list[Model]:
        """`keep_dead` is for the end, when the script's functions have returned and their models are gone."""
        if self._must_search:
            self._must_search = False
            for found in gc.get_objects():
                if issubclass(type(found), nn.Module):
                    self.note(found, "")
        if self._counted != len(self._locations.entries):
            earlier = self._models if keep_dead else []
            self._count()
            alive = {id(table) for model in self._models for _, table in model.tables}
            self._models = [model for model in earlier if id(model.tables[0][1]) not in alive] + self._models
        return self._models

    def _count(self) -> None:
        modules = [(module, location) for module, location in self._locations.items() if hasattr(module, "training")]
        children = {id(child) for module, _ in modules for child in children_of(module).values()}
        self._models, self._names, self._counted = [], {}, len(self._locations.entries)
        for module, location in modules:
            if id(module) not in children:
                self._models.append(model := Model(type(module).__name__, location))
                self._visit(module, "", model)

    def _visit(self, module: nn.Module, name: str, model: Model) -> None:
        if id(module) not in self._names:
            self._names[id(module)] = name
            prefix = f"{name}." if name else ""
            model.tables += [(prefix, parameters_of(module)), (prefix, buffers_of(module))]
            for key, child in children_of(module).items():
                if child is not None:
                    self._visit(child, (prefix + name_in_parent(key)).rstrip("."), model)
