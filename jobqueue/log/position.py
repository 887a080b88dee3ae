from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Position:
    """A transaction boundary in a queue's history. The birth time tells one queue from another."""

    birth: int
    generation: int
    offset: int

    def __str__(self) -> str:
        return f"{self.generation}:{self.offset}"

    def to_json(self) -> dict[str, int]:
        return {"generation": self.generation, "offset": self.offset}
