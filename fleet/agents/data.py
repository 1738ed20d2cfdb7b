"""Lenient access to JSON that fleet did not write: a CLI's events and settings, and a model's requests and replies."""

import json

LARGEST = 1e15  # of any count, time or amount


class Data:
    """A JSON value of unknown shape. What is missing, or of another type, reads as empty."""

    def __init__(self, value: object = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, text: str | bytes) -> "Data":
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls()

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Data":
        return Data(self.table.get(key))

    @property
    def table(self) -> dict[str, object]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["Data"]:
        """The members of a list, or the values of an object."""
        return [Data(item) for item in (self.value if isinstance(self.value, list) else self.table.values())]

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def number(self) -> float:
        return float(self.value) if isinstance(self.value, int | float) and 0 < self.value < LARGEST else 0.0

    @property
    def count(self) -> int:
        return int(self.number)

    @property
    def prose(self) -> str:
        """A string, or the text of a list of content blocks."""
        return self.text or "\n".join(block["text"].text for block in self.items if block["text"].text)
