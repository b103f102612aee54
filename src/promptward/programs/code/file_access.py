"""Reports the files that pinned code opens and the directories that it lists, through Python's audit events."""

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple

from promptward.programs.code.importer import PINNED_PREFIX
from promptward.programs.code.record import normalize_path

_LISTING_EVENTS = {"os.listdir", "os.scandir"}
_EVENTS = {"open", *_LISTING_EVENTS}
_is_dispatching = ContextVar("is_dispatching", default=False)


class FileAccess(NamedTuple):
    kind: Literal["read", "write", "list"]
    path: Path  # absolute
    is_relative: bool  # to the working directory
    is_direct: bool  # not through a third-party library


_listeners: dict[str, Callable[[FileAccess], None]] = {}


def add_listener(namespace: str, listener: Callable[[FileAccess], None]) -> None:
    """Call `listener` before each access by a module in `namespace`. An exception from it aborts the access."""
    _install_hook()
    _listeners[namespace] = listener


def remove_listener(namespace: str) -> None:
    del _listeners[namespace]


@cache
def _install_hook() -> None:
    sys.addaudithook(_dispatch_event)


def _dispatch_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _EVENTS or not _listeners or _is_dispatching.get():
        return
    target = "." if arguments[0] is None else arguments[0]
    if not isinstance(target, str | bytes | os.PathLike):  # a file descriptor
        return
    with _is_dispatching.set(True):
        is_direct = True
        for module_name in _iterate_calling_modules(sys._getframe(1)):
            package = module_name.partition(".")[0]
            if package.startswith(PINNED_PREFIX):
                if listener := _listeners.get(package):
                    path = Path(os.fsdecode(target))
                    kind = _classify_access(event, arguments)
                    listener(FileAccess(kind, normalize_path(path.absolute()), not path.is_absolute(), is_direct))
                return
            if module_name.startswith(("importlib._bootstrap", "_frozen_importlib")):
                return  # a library is being imported
            is_direct &= package in sys.stdlib_module_names


def _iterate_calling_modules(frame: FrameType | None) -> Iterator[str]:
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back


def _classify_access(event: str, arguments: tuple[object, ...]) -> Literal["read", "write", "list"]:
    if event in _LISTING_EVENTS:
        return "list"
    flags = arguments[2]
    return "write" if isinstance(flags, int) and flags & (os.O_WRONLY | os.O_RDWR) else "read"


def is_installed(path: Path) -> bool:
    """Return whether `path` belongs to Python or to an installed package."""
    return "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib"))
