"""What every part of a result has in common."""

import json
import math
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict


def _finite_or_none(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


# Strict JSON has no NaN or infinity, so a number that is not finite is stored as null.
Number = Annotated[float | None, AfterValidator(_finite_or_none)]


class Record(BaseModel):
    """An immutable part of a result."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that are strict JSON."""
        plain: dict[str, Any] = json.loads(self.model_dump_json())
        return plain
