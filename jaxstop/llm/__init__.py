"""Language models through the OpenAI SDK: record their replies, and serve a policy. No JAX."""

from jaxstop.llm.model import Model
from jaxstop.llm.recording import record_models, record_votes
from jaxstop.llm.served import CallFailed, Served
from jaxstop.llm.serving import acascade, avote, cascade, vote

__all__ = [
    "CallFailed",
    "Model",
    "Served",
    "acascade",
    "avote",
    "cascade",
    "record_models",
    "record_votes",
    "vote",
]
