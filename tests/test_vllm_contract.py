"""vLLM has every private name in `vllm_names.py`, and that list is what our source uses.

After an upgrade, start here: an override or a setting that vLLM has renamed fails nowhere else.
"""

import ast
import inspect
import pkgutil
import re
from functools import cache
from pathlib import Path

import pytest

from testkit.data import ROOT
from testkit.engines import in_fresh_process
from tests.vllm_names import ATTRIBUTES, IMPORTED, KERNELS, MENTIONED, OVERRIDDEN, PROTOCOLS

PACKAGE = "vllm_deepseek_ocr"

SHORT_STEP = ROOT / PACKAGE / "inference/cpu/short_step.py"
# What it reads from the checkpoint's config and from our model.
NOT_VLLMS = {"norm_topk_prob", "num_experts_per_tok", "language_model"}


def listed(table):
    return {(owner, name) for owner, names in table.items() for name in names.split()}


def find(path):
    """None if it is gone, so that one missing name does not hide the next."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


@cache
def parsed(file):
    return ast.parse(Path(file).read_text())


def definition(cls):
    body = parsed(inspect.getfile(cls)).body
    found = (node for node in body if isinstance(node, ast.ClassDef) and node.name == cls.__name__)
    return next(found, ast.parse(""))


@cache
def on_self(cls, context=ast.expr_context):
    """Every `self.name` in the body of a class."""
    return {
        node.attr
        for node in nodes(definition(cls), ast.Attribute)
        if getattr(node.value, "id", None) == "self" and isinstance(node.ctx, context)
    }


def is_from(package, cls):
    return cls.__module__.partition(".")[0] == package


@cache
def members(owner):
    """For a class, also what its instances will have: fields, and what its methods set."""
    names = set(dir(owner))
    for cls in getattr(owner, "__mro__", ()):
        if is_from("vllm", cls):
            names |= {*inspect.get_annotations(cls), *on_self(cls, ast.Store)}
    return names


def has(path, name):
    owner = find(path)
    if inspect.isclass(owner):
        return name in members(owner)
    return owner is not None and hasattr(owner, name)


@cache
def vllm_imports(tree):
    found = {
        (node.module, alias.name)
        for node in nodes(tree, ast.ImportFrom)
        for alias in node.names
        if node.module
    }
    found |= {
        alias.name.rpartition(".")[::2] for node in nodes(tree, ast.Import) for alias in node.names
    }
    return {(module, name) for module, name in found if module.partition(".")[0] == "vllm"}


def our_files():
    return list((ROOT / PACKAGE).rglob("*.py"))


@cache
def our_users_of_vllm():
    return {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): tree
        for file in our_files()
        if re.search(r"(from|import) vllm\b", file.read_text())
        and vllm_imports(tree := parsed(str(file)))
    }


def our_subclasses():
    """Each class of ours with each class of vLLM's that it derives from or stands in for."""
    paths = [
        f"{module}.{node.name}"
        for module, tree in our_users_of_vllm().items()
        for node in nodes(tree, ast.ClassDef)
    ]
    pairs = [(find(ours), find(theirs)) for ours, theirs in PROTOCOLS.items()]
    pairs += [(ours, base) for ours in filter(None, map(find, paths)) for base in ours.__bases__]
    return [(ours, base) for ours, base in pairs if ours and base and is_from("vllm", base)]


def defined_by_us(cls):
    """In the source of the class and its mixins, so not what Python or a decorator adds."""
    names = set()
    for node in (n for one in cls.__mro__ if is_from(PACKAGE, one) for n in definition(one).body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            names |= {name.id for name in nodes(node, ast.Name) if isinstance(name.ctx, ast.Store)}
    return names


def listed_for(table, cls):
    return {name for path, names in table.items() if find(path) is cls for name in names.split()}


def fits(ours, theirs):
    """Whether ours takes every call that theirs takes, and means the same by each argument."""
    if not (callable(ours) and callable(theirs)):
        return callable(ours) == callable(theirs)

    def named(function, kind):
        return [p.name for p in inspect.signature(function).parameters.values() if p.kind == kind]

    in_order, by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    arguments, keywords = named(theirs, in_order), named(theirs, by_name)
    signature, is_open = inspect.signature(ours), named(theirs, inspect.Parameter.VAR_POSITIONAL)
    bind = signature.bind_partial if is_open else signature.bind
    try:
        bind(*arguments, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return (
        all(a == b for a, b in zip(named(ours, in_order), arguments, strict=False))
        and set(named(ours, by_name)) <= {*arguments, *keywords}
        and inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs)
    )


def names_that_vllm_lacks():
    for table in (IMPORTED, OVERRIDDEN, ATTRIBUTES, KERNELS):
        yield from (f"{owner}.{name}" for owner, name in listed(table) if not has(owner, name))
    for path, words in MENTIONED.items():
        text = inspect.getsource(module) if (module := find(path)) else ""
        yield from (f"{path}: {word}" for word in words if not re.search(rf"\b{word}\b", text))


def parameters_that_do_not_fit():
    for ours, base in our_subclasses():
        for name in listed_for(OVERRIDDEN, base):
            own, theirs = getattr(ours, name, None), getattr(base, name, None)
            if theirs is not None and not fits(own, theirs):
                shown = inspect.signature(theirs) if callable(theirs) else theirs
                yield f"{ours.__name__}.{name} against {base.__name__}.{name}: {shown}"
        if inspect.isabstract(ours):
            yield f"{ours.__name__} lacks {sorted(ours.__abstractmethods__)}"
    for path, function in (find(f"{PACKAGE}.inference.cpu.kernels.REPLACEMENTS") or {}).items():
        if (kernel := find(path)) is not None:
            given = {name.lower().removesuffix("_ptr") for name in kernel.arg_names}
            try:
                inspect.signature(function).bind("grid", **dict.fromkeys(given))
            except TypeError as error:
                yield f"{function.__name__} against {path}: {error}"


def names_that_are_not_listed():
    """The type of an object is known only for `self`. On others, underscore names are sought."""
    users = our_users_of_vllm()
    yield from (f"{module} cannot be imported" for module in users if not find(module))
    imported = set().union(*map(vllm_imports, users.values()))
    for module, name in imported - listed(IMPORTED):
        if module != "vllm" or name.startswith("_"):
            yield f"IMPORTED: {module}.{name}"
    for ours, base in our_subclasses():
        overrides = (defined_by_us(ours) & members(base)) - {"__init__"}
        for name in overrides - listed_for(OVERRIDDEN, base):
            yield f"OVERRIDDEN: {base.__module__}.{base.__name__}.{name}"
        inherited = (on_self(ours) & members(base)) - defined_by_us(ours)
        for name in inherited - listed_for(ATTRIBUTES, base):
            yield f"ATTRIBUTES: {base.__module__}.{base.__name__}.{name}"
    kernels = {f"{module}.{name}" for module, name in listed(KERNELS)}
    for path in set(find(f"{PACKAGE}.inference.cpu.kernels.REPLACEMENTS") or ()) - kernels:
        yield f"KERNELS: {path}"
    known = {name for _, name in listed(ATTRIBUTES) | listed(OVERRIDDEN)}
    for module, tree in users.items():
        for node in nodes(tree, ast.Attribute):
            is_on_self = getattr(node.value, "id", None) == "self"
            if re.match("_[^_]", node.attr) and not is_on_self and node.attr not in known:
                yield f"ATTRIBUTES: {ast.unparse(node)} in {module}"


def names_that_the_short_step_uses_unlisted():
    """It reaches into vLLM's layers, whose types are not known, so every attribute is sought."""
    tree, known = parsed(str(SHORT_STEP)), {name for _, name in listed(ATTRIBUTES)} | NOT_VLLMS
    for other in (
        "torch.Tensor",
        "torch.nn",
        "torch.nn.Module",
        "torch",
        "numpy",
        "numba",
        "builtins.range",
    ):
        known.update(dir(find(other)))
    for ours in (parsed(str(file)) for file in SHORT_STEP.parent.rglob("*.py")):
        known.update(node.name for node in nodes(ours, ast.FunctionDef | ast.ClassDef))
        known.update(getattr(node.target, "id", "") for node in nodes(ours, ast.AnnAssign))
    used = nodes(tree, ast.Attribute)
    own = {node.attr for node in used if getattr(node.value, "id", None) == "self"}
    yield from {node.attr for node in used} - known - own


def names_that_are_no_longer_used():
    """An attribute counts as used while any of our source has that word."""
    users = our_users_of_vllm()
    imported = set().union(*map(vllm_imports, users.values()))
    yield from (f"IMPORTED: {module}.{name}" for module, name in listed(IMPORTED) - imported)
    subclasses = our_subclasses()
    for path, name in listed(OVERRIDDEN):
        ours = [cls for cls, base in subclasses if base is find(path)]
        if not any(name in defined_by_us(cls) for cls in ours):
            yield f"OVERRIDDEN: {path}.{name}"
    replaced = find(f"{PACKAGE}.inference.cpu.kernels.REPLACEMENTS") or {}
    for module, name in listed(KERNELS):
        if f"{module}.{name}" not in replaced:
            yield f"KERNELS: {module}.{name}"
    text = "\n".join(file.read_text() for file in our_files())
    words = set(re.findall(r"\w+", text))
    yield from (f"ATTRIBUTES: {o}.{name}" for o, name in listed(ATTRIBUTES) if name not in words)
    for path, phrases in MENTIONED.items():
        yield from (f"MENTIONED: {path}: {phrase}" for phrase in phrases if phrase not in text)


CHECKS = [
    names_that_vllm_lacks,
    parameters_that_do_not_fit,
    names_that_are_not_listed,
    names_that_the_short_step_uses_unlisted,
    names_that_are_no_longer_used,
]


def run_checks():
    import vllm.platforms

    from vllm_deepseek_ocr.inference.cpu.platform import TorchCpuPlatform

    vllm.platforms.current_platform = TorchCpuPlatform()  # On a machine with a GPU too.
    find("vllm.v1.worker.cpu_worker")  # It has to come before the rest of the workers' code.
    return {check.__name__: sorted(set(check())) for check in CHECKS}


@pytest.fixture(scope="module")
def faults():
    """In a process of its own, since importing a CPU worker patches torch and vLLM's layers."""
    return in_fresh_process(run_checks, env={})


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_there_are_no(faults, check):
    assert not faults[check], "\n".join(["See tests/vllm_names.py:", *faults[check]])
