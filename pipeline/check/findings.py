"""A condition that would stop the app from learning, or a warning. Each message names its remedy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass
class Finding:
    level: Literal["stop", "warning"]
    kind: str
    message: str


type Findings = Iterator[Finding]
