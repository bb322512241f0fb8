"""Prints the types and signatures of rustdoc's JSON much as Rust spells them."""

from collections.abc import Iterable
from typing import Any

Json = Any


def angled(parts: Iterable[str]) -> str:
    joined = ", ".join(parts)
    return f"<{joined}>" if joined else ""


class Printer:
    """Names an item by its crate alone, since a move between private modules breaks nobody."""

    def __init__(self, paths: dict[str, Json]) -> None:
        self.paths = paths

    def name(self, id_: int, written: str) -> str:
        path: list[str] = self.paths.get(str(id_), {"path": written.split("::")})["path"]
        if path[0] in ("core", "alloc", "std"):
            # The standard library has several types of these names.
            return "::".join(path[1:] if path[-1] in ("Error", "Result", "Write") else path[-1:])
        return f"{path[0]}::{path[-1]}" if len(path) > 1 else path[0]

    def path(self, path: Json) -> str:
        return self.name(path["id"], path["path"]) + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        match arguments:
            case None:
                return ""
            case {"angle_bracketed": {"args": given, "constraints": constraints}}:
                return angled([*map(self.argument, given), *map(self.constraint, constraints)])
            case {"parenthesized": {"inputs": inputs, "output": output}}:
                return self.call(inputs, output)
        raise ValueError(f"unknown generic arguments: {arguments}")

    def argument(self, argument: Json) -> str:
        match argument:
            case {"type": type_}:
                return self.type(type_)
            case {"lifetime": text} | {"const": {"expr": text}} | {"constant": {"expr": text}}:
                return str(text)
        raise ValueError(f"unknown generic argument: {argument}")

    def constraint(self, constraint: Json) -> str:
        name, binding = constraint["name"], constraint["binding"]
        if "equality" in binding:
            return f"{name} = {self.argument(binding['equality'])}"
        return f"{name}: {self.bounds(binding['constraint'])}"

    def call(self, inputs: Iterable[Json], output: Json) -> str:
        result = f" -> {self.type(output)}" if output else ""
        return f"({', '.join(map(self.type, inputs))}){result}"

    def type(self, type_: Json) -> str:
        match type_:
            case {"generic": name} | {"primitive": name}:
                return str(name)
            case {"resolved_path": path}:
                return self.path(path)
            case {"tuple": items}:
                return f"({', '.join(map(self.type, items))}{',' * (len(items) == 1)})"
            case {"slice": item}:
                return f"[{self.type(item)}]"
            case {"array": {"type": item, "len": length}}:
                return f"[{self.type(item)}; {length}]"
            case {"borrowed_ref": {"lifetime": lifetime, "is_mutable": mutable, "type": item}}:
                return f"&{lifetime + ' ' if lifetime else ''}{'mut ' * mutable}{self.type(item)}"
            case {"raw_pointer": {"is_mutable": mutable, "type": item}}:
                return f"*{'mut' if mutable else 'const'} {self.type(item)}"
            case {"impl_trait": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": {"traits": traits, "lifetime": lifetime}}:
                names = sorted(self.path(trait["trait"]) for trait in traits)
                return "dyn " + " + ".join(names + [lifetime] * bool(lifetime))
            case {"function_pointer": {"sig": signature, "header": header}}:
                return f"{'unsafe ' * header['is_unsafe']}fn{self.signature(signature)}"
            case {"qualified_path": {"name": name, "self_type": owner, "args": arguments}}:
                return f"{self.type(owner)}::{name}{self.arguments(arguments)}"
        raise ValueError(f"unknown type: {type_}")

    def signature(self, signature: Json) -> str:
        return self.call((type_ for _, type_ in signature["inputs"]), signature["output"])

    def bounds(self, bounds: Iterable[Json]) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def bound(self, bound: Json) -> str:
        match bound:
            case {"trait_bound": {"trait": trait, "modifier": modifier}}:
                return ("?" if modifier == "maybe" else "") + self.path(trait)
            case {"outlives": lifetime}:
                return str(lifetime)
            case {"use": captured}:
                return "use<" + ", ".join(name for one in captured for name in one.values()) + ">"
        raise ValueError(f"unknown bound: {bound}")

    def generics(self, generics: Json) -> tuple[str, str]:
        """The parameters, and a `where` clause with all their bounds, wherever those stood."""
        names: list[str] = []
        bounds: set[str] = set()
        for parameter in generics["params"]:
            name = parameter["name"]
            match parameter["kind"]:
                case {"lifetime": {"outlives": lifetimes}}:
                    names.append(name)
                    bounds.update(f"{name}: {lifetime}" for lifetime in lifetimes)
                case {"const": {"type": type_, "default": default}}:
                    names.append(
                        f"const {name}: {self.type(type_)}{f' = {default}' * bool(default)}"
                    )
                case {"type": {"is_synthetic": False, "bounds": own, "default": default}}:
                    names.append(f"{name} = {self.type(default)}" if default else name)
                    bounds.update(f"{name}: {self.bound(bound)}" for bound in own)
        for predicate in generics["where_predicates"]:
            match predicate:
                case {"bound_predicate": {"type": type_, "bounds": own}}:
                    bounds.update(f"{self.type(type_)}: {self.bound(bound)}" for bound in own)
                case {"lifetime_predicate": {"lifetime": name, "outlives": lifetimes}}:
                    bounds.update(f"{name}: {lifetime}" for lifetime in lifetimes)
                case _:
                    raise ValueError(f"unknown predicate: {predicate}")
        return angled(names), f" where {', '.join(sorted(bounds))}" if bounds else ""
