"""Imports point one way. Those inside functions, and modules that are named in a string for a child, count too."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.helpers import ROOT

# Each imports only from those before it. The modules beside them, such as `files`, come before all.
ORDER = """
geometry recordings road samples networks importing pilot sim evaluation training reports api grading server cli
""".split()  # noqa: SIM905
# These stand above the packages, and nothing imports them.
FRONT_DOORS = {"__init__", "__main__"}
MODULES = [path.relative_to(ROOT).with_suffix("").parts for path in sorted((ROOT / "ghostlap").rglob("*.py"))]


def imported_names(module, source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), ".".join(module[:-1]))
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"ghostlap\.\w+\.[\w.:]*", str(node.value)):
            yield node.value


def imports_the_wrong_way(module, source):
    known = {parts[1] for parts in MODULES}

    def rank(name):
        # A name that is not a module, as in `from ghostlap import train`, comes through the front door.
        return len(ORDER) if name in FRONT_DOORS or name not in known else ORDER.index(name) if name in ORDER else -1

    names = [name for name in imported_names(module, source) if name.startswith("ghostlap.")]
    return [name for name in names if rank(name.split(".")[1]) > rank(module[1])]


def test_every_package_has_its_place():
    assert {module[1] for module in MODULES if len(module) > 2} == set(ORDER)


def test_imports_point_one_way():
    sources = {module: ROOT.joinpath(*module).with_suffix(".py").read_text(encoding="utf-8") for module in MODULES}
    wrong = {".".join(module): imports_the_wrong_way(module, source) for module, source in sources.items()}
    assert {module: names for module, names in wrong.items() if names} == {}


def test_no_files_import_each_other_in_a_circle():
    files = {".".join(module).removesuffix(".__init__"): module for module in MODULES if module[1] not in FRONT_DOORS}
    imports = {}
    for name, module in files.items():
        source = ROOT.joinpath(*module).with_suffix(".py").read_text(encoding="utf-8")
        # `from a.b import c` names the file a.b.c if there is one, and otherwise a.b.
        named = {each if each in files else each.rpartition(".")[0] for each in imported_names(module, source)}
        imports[name] = named & files.keys() - {name}
    assert imports["ghostlap.road.survey"] >= {"ghostlap.road.road", "ghostlap.cache"}
    TopologicalSorter(imports).prepare()


@pytest.mark.parametrize(
    "source",
    [
        "import ghostlap.server.session",
        "def later():\n    from ghostlap.training.run import train",
        "from ..sim import track",
        "from ghostlap import evaluation",
        "from ghostlap import serve",
        "in_child('ghostlap.cli.model:run')",
    ],
)
def test_each_way_of_importing_is_seen(source):
    assert imports_the_wrong_way(("ghostlap", "pilot", "pilot"), source)
    assert not imports_the_wrong_way(("ghostlap", "__init__"), source.replace("..", "."))
