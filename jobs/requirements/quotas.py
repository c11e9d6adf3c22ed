"""A project's quotas by model, whose names are read as a job's are."""

from typing import Annotated

from msgspec import Meta

from gpubroker.decoding import Line, convert
from jobs.requirements.model_names import checked_model

ModelQuotas = Annotated[dict[Line, Annotated[int, Meta(ge=0, le=10**9)]], Meta(max_length=64)]


def read_model_quotas(data: object) -> dict[str, int]:
    quotas: dict[str, int] = convert(data, ModelQuotas)
    return {checked_model(model): most for model, most in quotas.items()}
