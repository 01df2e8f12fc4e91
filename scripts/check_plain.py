"""What `make lint` asks beyond ruff: one thought to a statement, and no files in an import circle.

Usage: python scripts/check_plain.py [PACKAGE]
"""

import ast
import graphlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import grimp


def contains(node: ast.AST, kind: type[ast.AST]) -> bool:
    return any(isinstance(part, kind) for part in ast.walk(node))


def calls(node: ast.AST, name: str) -> bool:
    """Whether `node` is a call of the built-in function `name`."""
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name


def hides_assignment(node: ast.AST) -> bool:
    is_statement = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return)
    return is_statement and contains(node, ast.NamedExpr)


def computes_side_by_side(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)):
        return False
    return isinstance(node.value, ast.Tuple) and contains(node.value, ast.Call)


def loops_to_raise(node: ast.AST) -> bool:
    """Whether a loop can only ever raise in its first round."""
    if not (isinstance(node, ast.For) and isinstance(node.body[-1], ast.Raise)):
        return False
    return not contains(node, ast.Continue)


def loops_over_a_choice(node: ast.AST) -> bool:
    return isinstance(node, ast.For) and isinstance(node.iter, ast.IfExp)


def multiplies_by_a_condition(node: ast.AST) -> bool:
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    is_text = isinstance(getattr(node.left, "value", None), str)
    is_negation = isinstance(getattr(node.right, "op", None), ast.Not)
    repeats = is_text or isinstance(node.left, ast.JoinedStr | ast.List)
    return repeats and (is_negation or isinstance(node.right, ast.Compare | ast.BoolOp))


def writes_through_vars(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store) and calls(node.value, "vars")
    return isinstance(node, ast.Attribute) and node.attr == "update" and calls(node.value, "vars")


def nests_choices(node: ast.AST) -> bool:
    return isinstance(node, ast.IfExp) and ast.IfExp in (type(node.body), type(node.orelse))


ADVICE: dict[Callable[[ast.AST], bool], str] = {
    hides_assignment: "give the := a statement of its own",
    computes_side_by_side: "give each assignment a line",
    loops_to_raise: "raise in an if, not in a loop",
    loops_over_a_choice: "choose before the loop",
    multiplies_by_a_condition: "use an if in place of multiplying by a condition",
    writes_through_vars: "set the attribute by name",
    nests_choices: "use if and elif in place of nested conditional expressions",
    lambda node: calls(node, "locals"): "name the values in place of locals()",
}


def packed_statements(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for is_packed, advice in ADVICE.items():
                if is_packed(node):
                    yield f"{path}:{node.lineno}: {advice}"


def import_circles(package: str) -> Iterator[str]:
    """One circle, if there is any. A folder's `__init__` only gathers names, and is left out."""
    graph = grimp.build_graph(package, cache_dir=None)
    files = {module for module in graph.modules if not graph.find_children(module)}
    imports = {module: graph.find_modules_directly_imported_by(module) & files for module in files}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"these files import each other: {', '.join(error.args[1])}"


def main(package: str = "rlkit") -> int:
    findings = [*packed_statements(Path(package)), *import_circles(package)]
    print(*findings, sep="\n", end="\n" if findings else "")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
