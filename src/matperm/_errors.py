"""The errors that matperm raises. Each message names the cause and the remedy."""

from typing import Any, Self, TypeAlias

# Plain text, or options with their values. The value ``...`` means the option's bare name.
Part: TypeAlias = str | dict[str, object]


class Message(str):
    """Text that keeps the options it names as data, for the command line to spell its own way.

    Build one by adding strings to ``option(...)``. An f-string would keep only the text.
    """

    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, text: str, *parts: Part) -> Self:
        message = cls(text)
        message.parts = parts
        return message

    def __add__(self, other: str) -> "Message":
        return Message.of(f"{self}{other}", *self.parts, *parts_of(other))

    def __radd__(self, other: str) -> "Message":
        return Message.of(f"{other}{self}", other, *self.parts)


def option(python: str = "", /, **values: object) -> Message:
    """Name options in a message: ``"say " + option(log=True)``.

    Python users read ``log=True``, or else the text ``python``. The command line prints ``--log``,
    and so prints nothing if there are no ``values``.
    """
    return Message.of(python or ", ".join(map(_keyword, values, values.values())), values)


def _keyword(name: str, value: object) -> str:
    if value is ...:
        return name
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


def parts_of(text: str) -> tuple[Part, ...]:
    return text.parts if isinstance(text, Message) else (text,)


def message_of(error: BaseException) -> str:
    """As ``str(error)``, but a ``Message`` keeps its options."""
    return next((text for text in error.args if isinstance(text, Message)), str(error))


class WeightsError(ValueError):
    """An entry is negative, NaN, infinite or complex, or a shape is wrong."""


class InfeasibleError(ValueError):
    """Marginals or assignments were asked for, but no assignment exists."""


class ConvergenceError(RuntimeError):
    """``max_sweeps`` ran out. ``result`` holds the last iterate, as a ``Result``."""

    result: Any


class BudgetError(RuntimeError):
    """An exact answer would pass its time or memory limit, or a chain has not mixed in its time."""
