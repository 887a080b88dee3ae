from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Position:
    """A transaction boundary in a queue's history."""

    birth: int
    generation: int
    offset: int
    queue: str = field(default="", compare=False, repr=False)  # the queue's id, if it has one

    def __str__(self) -> str:
        return f"{self.generation}:{self.offset}"

    def to_json(self) -> dict[str, int]:
        return {"generation": self.generation, "offset": self.offset}

    def is_in_queue_of(self, other: "Position") -> bool:
        """The birth time tells queues apart, and among those of one second, the id."""
        return self.birth == other.birth and (self.queue == other.queue or not self.queue or not other.queue)
