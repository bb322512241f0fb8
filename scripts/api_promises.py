"""Lists what a crate promises, one line each, from rustdoc's JSON.

A change is compatible if every line stays. Where an addition would break users, as a new variant
breaks an exhaustive match, one line holds the whole set.
"""

from collections.abc import Iterator

from api_types import Json, Printer

# Auto traits that stable Rust cannot name.
UNSTABLE = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}


class Crate:
    def __init__(self, json: Json) -> None:
        self.index: dict[str, Json] = json["index"]
        self.print = Printer(json["paths"])
        root = self.item(json["root"])
        self.exports = list(self.walk(root["name"], root))
        self.nameable = {item["id"] for _, item in self.exports}

    def item(self, id_: int) -> Json:
        return self.index[str(id_)]

    def walk(self, path: str, item: Json) -> Iterator[tuple[str, Json]]:
        """Each public path from this one down, with its item. Other crates' items stay a `use`."""
        yield path, item
        for child in map(self.item, item["inner"].get("module", {}).get("items", [])):
            use = child["inner"].get("use")
            if not use:
                yield from self.walk(f"{path}::{child['name']}", child)
            elif str(use["id"]) not in self.index:
                yield f"{path}::{'*' if use['is_glob'] else use['name']}", child
            else:
                name = path if use["is_glob"] else f"{path}::{use['name']}"
                yield from self.walk(name, self.item(use["id"]))

    def promises(self) -> set[str]:
        return {line for path, item in self.exports for line in self.of(path, item)}

    def of(self, path: str, item: Json) -> Iterator[str]:
        [(kind, inner)] = item["inner"].items()
        has_generics = isinstance(inner, dict) and "generics" in inner
        parameters, where = self.print.generics(inner["generics"]) if has_generics else ("", "")
        match kind:
            case "module" | "macro":
                yield f"{path}: {kind}"
            case "use":
                yield f"{path}: is {self.print.name(inner['id'], inner['source'])}"
            case "function":
                header, signature = inner["header"], self.print.signature(inner["sig"])
                words = "async " * header["is_async"] + "unsafe " * header["is_unsafe"]
                yield f"{path}: {words}fn{parameters}{signature}{where}"
                if header["is_const"]:
                    yield f"{path}: runs in constants"
            case "constant" | "assoc_const" | "static":
                yield f"{path}: {kind} {self.print.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                bounds = self.print.bounds(inner.get("bounds", []))
                value = f" = {self.print.type(inner['type'])}" if inner["type"] else ""
                yield f"{path}: type{parameters}{f': {bounds}' * bool(bounds)}{value}{where}"
            case "struct" | "enum" | "trait":
                yield f"{path}: {kind}{parameters}{where}"
                yield from {"struct": self.fields, "enum": self.enum, "trait": self.trait}[kind](
                    path, item
                )
                for block in inner.get("impls", []):
                    yield from self.impl(path, self.item(block)["inner"]["impl"])
                for attribute in item["attrs"]:
                    if isinstance(attribute, dict) and "repr" in attribute:
                        yield f"{path}: repr {attribute['repr']}"
            case _:
                raise ValueError(f"{path} is an unknown kind of item: {kind}")

    def fields(self, path: str, item: Json) -> Iterator[str]:
        """Of a struct or a variant."""
        [inner] = item["inner"].values()
        match inner["kind"]:
            case "unit" | "plain":
                ids, hidden, brackets = [], False, "{}"
            case {"tuple": ids}:
                hidden, brackets = None in ids, "({})"
            case {"plain": named} | {"struct": named}:
                ids, hidden, brackets = named["fields"], named["has_stripped_fields"], "{{{}}}"
        fields = [self.item(id_) for id_ in ids if id_ is not None]
        for field in fields:
            yield f"{path}.{field['name']}: {self.print.type(field['inner']['struct_field'])}"
        if not hidden and "non_exhaustive" not in item["attrs"]:
            names = brackets.format(", ".join(sorted(field["name"] for field in fields)))
            yield f"{path}: is built from {names or 'nothing'}"

    def enum(self, path: str, item: Json) -> Iterator[str]:
        inner = item["inner"]["enum"]
        variants = [self.item(id_) for id_ in inner["variants"]]
        if not inner["has_stripped_variants"] and "non_exhaustive" not in item["attrs"]:
            yield f"{path}: is one of {', '.join(sorted(variant['name'] for variant in variants))}"
        castable = all(variant["inner"]["variant"]["kind"] == "plain" for variant in variants)
        number = -1
        for variant in variants:
            stated = variant["inner"]["variant"]["discriminant"]
            number = int(stated["value"]) if stated else number + 1
            yield f"{path}::{variant['name']}: variant{f' {number}' * castable}"
            yield from self.fields(f"{path}::{variant['name']}", variant)

    def trait(self, path: str, item: Json) -> Iterator[str]:
        inner = item["inner"]["trait"]
        members = [self.item(id_) for id_ in inner["items"]]
        for member in members:
            yield from self.of(f"{path}::{member['name']}", member)
        if inner["is_dyn_compatible"]:
            yield f"{path}: can be dyn"
        for bound in inner["bounds"]:
            if not self.seals(bound):
                yield f"{path}: implies {self.print.bound(bound)}"
        for block in inner["implementations"]:
            if str(block) in self.index:
                yield f"{path}: {self.header(self.item(block)['inner']['impl'])}"
        if not self.is_sealed(item):
            needs = sorted(member["name"] for member in members if is_required(member))
            needs += map(self.print.bound, inner["bounds"])
            unsafe = "unsafe " * inner["is_unsafe"]
            yield f"{path}: is implemented with {unsafe}{{{', '.join(needs)}}}"

    def seals(self, bound: Json) -> bool:
        """Whether this is a trait of the crate that users cannot name."""
        id_ = bound.get("trait_bound", {}).get("trait", {}).get("id")
        is_local = self.print.paths.get(str(id_), {"crate_id": 0})["crate_id"] == 0
        return id_ is not None and is_local and id_ not in self.nameable

    def is_sealed(self, trait: Json) -> bool:
        bounds = trait["inner"]["trait"]["bounds"]
        ids = [bound["trait_bound"]["trait"]["id"] for bound in bounds if "trait_bound" in bound]
        parents = [self.item(id_) for id_ in ids if id_ in self.nameable]
        return any(map(self.seals, bounds)) or any(map(self.is_sealed, parents))

    def header(self, block: Json) -> str:
        parameters, where = self.print.generics(block["generics"])
        trait = f"{self.print.path(block['trait'])} for " if block["trait"] else ""
        return f"impl{parameters} {trait}{self.print.type(block['for'])}{where}"

    def impl(self, path: str, block: Json) -> Iterator[str]:
        trait, header = block["trait"], self.header(block)
        members = [self.item(id_) for id_ in block["items"] if str(id_) in self.index]
        if not trait:
            plain = header == f"impl {self.print.type(block['for'])}" and "<" not in header
            for member in members:
                for line in self.of(f"{path}::{member['name']}", member):
                    yield line if plain else f"{line}, in {header}"
            return
        unnameable = trait["path"] in UNSTABLE or self.seals({"trait_bound": block})
        if block["blanket_impl"] or block["is_negative"] or unnameable:
            return
        yield f"{path}: {header}"
        for member in members:
            if "assoc_type" in member["inner"]:
                yield from self.of(f"{path} as {self.print.path(trait)}::{member['name']}", member)


def is_required(member: Json) -> bool:
    """Whether a member of a trait has no default."""
    [(kind, inner)] = member["inner"].items()
    return not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]
