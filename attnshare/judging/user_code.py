"""Digest a user's function, so that a folder can tell when a fix or a judge was edited under the same name.

The digest covers the function's code, and the functions and constants that it uses. It leaves out lists, dicts and
other objects that it only refers to, since a function may keep a log or a cache in those. A resumed run also measures
some trials again, which finds most changes of that kind.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType

CONSTANTS = (str, bytes, int, float, complex, type(None), re.Pattern)


def code_digest(function: object) -> str:
    module = getattr(function, "__module__", None)
    return hashlib.sha256(repr(list(_parts(function, module, set()))).encode(errors="replace")).hexdigest()[:16]


def _parts(value: object, module: str | None, seen: set[int]) -> Iterator[object]:
    """Yield all that decides what a value does. Functions of other modules than the user's own go by their names."""
    if isinstance(value, CONSTANTS):
        yield value
    elif isinstance(value, tuple):
        yield [list(_parts(item, module, seen)) for item in value]
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _parts(value.co_consts, module, seen)
    elif isinstance(value, partial):
        yield from _parts((value.func, value.args, tuple(value.keywords.items())), value.func.__module__, seen)
    elif isinstance(value, MethodType):
        yield from _parts((value.__func__, tuple(getattr(value.__self__, "__dict__", {}).items())), module, seen)
    elif isinstance(value, FunctionType) and id(value) not in seen and (not seen or value.__module__ == module):
        seen.add(id(value))
        yield from _parts((value.__code__, value.__defaults__, *_used_by(value)), module, seen)
    elif callable(value) and not seen and isinstance(value.__call__, MethodType):
        yield from _parts(value.__call__, module, seen)
    else:
        yield getattr(value, "__qualname__", type(value).__name__)


def _used_by(function: FunctionType) -> Iterator[object]:
    yield from (function.__kwdefaults__ or {}).items()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents
    yield from (function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__)


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]
