"""Matching of a field's `pattern`, which has Python's syntax, in bounded time."""

import contextlib
import functools
import re
from collections.abc import Callable

import regex
from pydantic_core import SchemaError, SchemaValidator, core_schema

BACKTRACKING_TIMEOUT_S = 0.25  # of CPU time
# Syntax that both engines accept with different meanings: set operations and nested sets,
# escaped angle brackets, possessive quantifiers, spaces in a count, and verbose mode.
_PYTHON_SPECIFIC_SYNTAX = re.compile(r"--|&&|~~|\[[^]]*\[|\\[<>]|[*+?}]\+|\{[\d,]* |\(\?\w*x")


def matches_pattern(pattern: str, value: str) -> bool:
    """Return whether `pattern` matches the whole of `value`.

    A finite automaton matches in linear time. A pattern that it cannot express, such as one with
    a lookaround or a backreference, is matched by backtracking, which raises `TimeoutError`
    after `BACKTRACKING_TIMEOUT_S`.
    """
    return bool(_compile_pattern(pattern)(value))


@functools.cache
def _compile_pattern(pattern: str) -> Callable[[str], object]:
    if not _PYTHON_SPECIFIC_SYNTAX.search(pattern):
        with contextlib.suppress(SchemaError):
            schema = core_schema.str_schema(
                pattern=rf"\A(?:{pattern})\z", regex_engine="rust-regex"
            )
            return SchemaValidator(schema).isinstance_python
    return functools.partial(regex.compile(pattern).fullmatch, timeout=BACKTRACKING_TIMEOUT_S)
