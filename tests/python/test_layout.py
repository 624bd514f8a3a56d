"""No two folders of a crate import each other, directly or through other folders."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from harness import ROOT

ROOTS = [
    path for folder in ("orchestrator/*", "workers/*", "shared") for path in ROOT.glob(f"{folder}/src/*.rs")
]


def paths(tree):
    """Expands `a::{b, c::{d, e}}` into its paths."""
    if not (inner := re.search(r"([\w:]*)\{([^{}]*)\}", tree)):
        return [path.split("::") for path in tree.split(",") if path]
    members = ",".join(inner[1] + member for member in inner[2].split(",") if member)
    return paths(tree[: inner.start()] + members + tree[inner.end() :])


def used(file, start):
    """The paths in a file, outside its tests and comments, that begin with `start`."""
    text = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
    trees = re.findall(rf"\buse ({start}[^;]+);|\b((?:crate|super)::[\w:]+)", text)
    return [path for tree in trees for path in paths(re.sub(r" as \w+|\s", "", "".join(tree)))]


def folder_imports(root):
    source, imports = root.parent, defaultdict(set)
    exported = {path[-1]: [part for part in path if part not in ("self", "crate")] for path in used(root, "")}
    for file in (
        it for it in source.rglob("*/*.rs") if "tests" not in it.relative_to(source).with_suffix("").parts
    ):
        here = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
        for first, *rest in used(file, "(?:crate|super)::"):
            there = exported.get(rest[0], rest[:1]) + rest[1:] if first == "crate" else here[:-1] + rest
            while "super" in there[1:]:
                at = there.index("super", 1)
                del there[at - 1 : at + 1]
            shared = next(
                (at for at, pair in enumerate(zip(here, there, strict=False)) if len(set(pair)) > 1), None
            )
            if shared is not None:
                pair = ["/".join(module[: shared + 1]) for module in (here, there)]
                if all((source / folder).is_dir() for folder in pair):
                    imports[pair[0]].add(pair[1])
    return imports


@pytest.mark.parametrize("root", [str(it.relative_to(ROOT)) for it in ROOTS if it.stem in ("lib", "main")])
def test_a_crates_folders_form_layers(root):
    order = list(TopologicalSorter(folder_imports(ROOT / root)).static_order())
    if root == "orchestrator/chat/src/lib.rs":
        assert order.index("format") < order.index("grammar") < order.index("template")
