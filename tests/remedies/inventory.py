"""Finds every remedy that the product can print: on its rules, and anywhere else in its source."""

import ast
import importlib
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pytest_edgeconform
from pytest_edgeconform import profiles
from pytest_edgeconform.profiles.rule import RULES, Rule

PACKAGE = Path(pytest_edgeconform.__file__).parent
#: Stands for the part of a remedy that is filled in as it is printed.
GAP = "…"
#: Where ``Finding`` takes each. The functions of a module are read from their definitions.
_POSITIONS = {"remedy": 3, "rewrite": 4}


class Remedy(NamedTuple):
    #: The id of its rule, or the file that prints it.
    source: str
    text: str
    #: The rewrite that its rule names, which is a second way to follow it.
    rewrite: str = ""

    @property
    def has_rule(self):
        return not self.source.endswith(".py")

    @property
    def pattern(self):
        return re.compile(".*".join(map(re.escape, self.text.split(GAP))))


def of_rules():
    """``RULES`` has one rule for each id, and some ids have several, so modules are searched."""
    found = pkgutil.walk_packages(profiles.__path__, f"{profiles.__name__}.")
    names = [*(module.name for module in found), "pytest_edgeconform.backends.qnn.profile"]
    modules = [importlib.import_module(name) for name in names]
    rules = _rules_in([*RULES.values(), *(list(vars(module).values()) for module in modules)])
    return {Remedy(rule.id.partition("/")[0], rule.remedy, rule.rewrite) for rule in rules}


def _rules_in(values, depth=4):
    for value in values:
        if isinstance(rule := getattr(value, "rule", value), Rule):
            yield rule
        elif depth and isinstance(value, dict | list | tuple):
            yield from _rules_in(value.values() if isinstance(value, dict) else value, depth - 1)


def in_source(path, field="remedy"):
    """The texts that a file gives for this field of a finding, or writes after ``remedy:``."""
    if field not in (source := path.read_text()) and "Finding" not in source:
        return set()
    tree = ast.parse(source)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    positions = {"Finding": _POSITIONS[field]}
    for function in functions:
        names = [arg.arg for arg in function.args.args if arg.arg != "self"]
        if field in names:
            positions[function.name] = names.index(field)
    found = set()
    for scope in functions + [node for node in tree.body if isinstance(node, ast.Assign)]:
        reader = _Reader(tree, scope)
        for node in ast.walk(scope):
            if isinstance(node, ast.Call):
                position = positions.get(getattr(node.func, "id", ""), len(node.args))
                named = [keyword.value for keyword in node.keywords if keyword.arg == field]
                for given in (*node.args[position : position + 1], *named):
                    found.update(reader.texts(given))
            elif isinstance(node, ast.JoinedStr) and field == "remedy":
                found.update(text.partition("remedy: ")[2] for text in reader.texts(node))
    return {text for text in found if text.strip(GAP + " ();")}


class _Reader(NamedTuple):
    module: ast.Module
    scope: ast.AST

    def texts(self, node, index=None) -> Iterator[str]:
        """Each text that an expression can be, or that its item at ``index`` can be."""
        match node:
            case ast.Tuple() if index is not None:
                yield from self.texts(node.elts[index])
            case ast.Constant(value=str(text)):
                yield text
            case ast.JoinedStr():
                parts = ([*self.texts(part)] or [GAP] for part in node.values)
                yield from map("".join, product(*parts))
            case ast.FormattedValue(value=ast.Name(id="remedy") as name):
                yield from self.texts(name)
            case ast.IfExp():
                yield from (*self.texts(node.body, index), *self.texts(node.orelse, index))
            case ast.BoolOp() | ast.Dict():
                yield from (text for value in node.values for text in self.texts(value, index))
            case ast.Name():
                yield from self._assigned(node.id, self.scope) or self._assigned(
                    node.id, self.module
                )
            case ast.Subscript() | ast.Call(func=ast.Attribute(attr="get")):
                yield from self.texts(getattr(node, "func", node).value, index)
            case ast.Call(func=ast.Name(id=name)):
                for function in self.module.body:
                    if isinstance(function, ast.FunctionDef) and function.name == name:
                        inner = self._replace(scope=function)
                        for step in ast.walk(function):
                            if isinstance(step, ast.Return):
                                yield from inner.texts(step.value, index)

    def _assigned(self, name, scope):
        found = []
        for node in scope.body if scope is self.module else ast.walk(scope):
            if isinstance(node, ast.Assign | ast.AugAssign):
                target, *_ = getattr(node, "targets", None) or [node.target]
                names = [getattr(one, "id", "") for one in getattr(target, "elts", [target])]
                if name in names:
                    index = names.index(name) if isinstance(target, ast.Tuple) else None
                    found += self.texts(node.value, index)
        return found


@cache
def inventory():
    ruled = of_rules()
    written = {
        Remedy(str(path.relative_to(PACKAGE)), text)
        for path in PACKAGE.rglob("*.py")
        for text in in_source(path)
    }
    # The source of a rule has its remedy too.
    return ruled | {
        one for one in written if not any(one.pattern.fullmatch(rule.text) for rule in ruled)
    }
