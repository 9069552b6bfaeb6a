"""Letting the public functions of links take networks too.

Networks are built from links, so the code for links cannot import that for networks. A function
names its counterpart instead, which is imported when a network first reaches it.
"""

from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def or_network(counterpart: str) -> Callable[[Function], Function]:
    """A decorator that sends a call to `counterpart`, as "module:name", if it is about a network.

    The first argument tells: a network has `lightpaths`, and so has a network's result.
    """

    def decorate(function: Function) -> Function:
        first = function.__code__.co_varnames[0]

        @wraps(function)
        def either(*arguments: Any, **keywords: Any) -> Any:
            if not arguments and first in keywords:
                arguments = (keywords.pop(first),)
            is_network = arguments and hasattr(arguments[0], "lightpaths")
            return (resolve_name(counterpart) if is_network else function)(*arguments, **keywords)

        return cast(Function, either)

    return decorate
