"""The `[database]` table of the configuration file."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class DatabaseSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
