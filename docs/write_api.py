"""Writes api.md, beside this file, from the public names' docstrings."""

import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import forward
import inverse
import surrogates

PAGE = Path(__file__).with_name("api.md")
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)", re.MULTILINE)


def _signature(target: Any) -> str:
    try:
        signature = inspect.signature(target)
    except ValueError:
        return ""
    kept = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = str(signature.replace(parameters=kept, return_annotation=signature.empty))
    return "" if text == "(*args, **kwargs)" else text


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2])
    if title == "Returns":
        return f"**Returns:** {body}"
    items = re.sub(r"^(\w+):", r"- `\1`:", body, flags=re.MULTILINE)
    return items if title == "Args" else f"**{title}**\n\n{items}"


def _prose(target: Any) -> str:
    return _SECTION.sub(_section, inspect.getdoc(target) or "").replace("``", "`").strip()


def _entry(package: Any, name: str) -> str:
    target = getattr(package, name)
    parts = [f"### {name}", f"`{package.__name__}.{name}{_signature(target)}`", _prose(target)]
    for key, member in vars(target).items() if inspect.isclass(target) else ():
        function = getattr(target, key, None)
        if not key.startswith("_") and callable(function) and member.__doc__:
            parts += [f"#### `{name}.{key}{_signature(function)}`", _prose(function)]
    return "\n\n".join(parts)


def page() -> str:
    """The whole reference."""
    parts = ["# Every public name", "Written from the docstrings by `python docs/write_api.py`."]
    for package in (forward, surrogates, inverse):
        parts += [f"## {package.__name__}", _prose(package)]
        parts += [_entry(package, name) for name in sorted(package.__all__, key=str.casefold)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
