"""The limits on one command's input, which hold for all of its files together.

Bytes alone would not do: a few megabytes of `[],` take gigabytes as Python's objects. A *value* is
that of a field, or an item of a list.
"""

from guard_defaults.api.errors import CannotRunError

MAX_BYTES = 64 * 2**20
MAX_OBJECTS = 50_000
MAX_VALUES = 2_000_000
MAX_OBJECT_VALUES = 200_000


class LimitError(CannotRunError):
    """Too much input. It ends even a command that reads on after a faulty file."""

    def __init__(self, file: str, line: int | None, limit: str) -> None:
        place = f"{file}:{line}" if line else file
        super().__init__(f"{place}: the input is over {limit}; split it")


class Budget:
    """What is left of each limit. A method raises an error, with the place, once one is passed."""

    def __init__(self) -> None:
        self.bytes_left = MAX_BYTES
        self._objects = self._values = self._values_of_object = 0

    def spend_bytes(self, count: int, file: str, line: int | None = None) -> None:
        self.bytes_left -= count
        if self.bytes_left < 0:
            raise LimitError(file, line, f"{MAX_BYTES >> 20} MiB")

    def begin_object(self, file: str, line: int) -> None:
        self._objects += 1
        self._values_of_object = 0
        if self._objects > MAX_OBJECTS:
            raise LimitError(file, line, f"{MAX_OBJECTS:,} objects")

    def spend_values(self, count: int, file: str, line: int) -> None:
        self._values += count
        self._values_of_object += count
        if self._values_of_object > MAX_OBJECT_VALUES:
            raise CannotRunError(
                f"{file}:{line}: this object has over {MAX_OBJECT_VALUES:,} values"
            )
        if self._values > MAX_VALUES:
            raise LimitError(file, line, f"{MAX_VALUES:,} values")
