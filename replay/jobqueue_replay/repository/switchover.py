"""What a standby and the primary's agent tell each other about a planned switchover."""

from typing import Literal

from pydantic import BaseModel

REQUEST, ANSWER = "switchover.request", "switchover.answer"


class Request(BaseModel):
    """It is made twice, so that one which was left behind stops no schedd."""

    format: Literal["jobqueue-switchover-request"] = "jobqueue-switchover-request"
    version: Literal[1] = 1
    id: str
    standby: str
    downtime: float
    accept_losses: bool = False
    is_confirmed: bool = False


class Answer(BaseModel):
    format: Literal["jobqueue-switchover-answer"] = "jobqueue-switchover-answer"
    version: Literal[1] = 1
    id: str
    refusal: str | None = None
