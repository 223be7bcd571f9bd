"""Record language models' replies, and serve a policy, through the OpenAI SDK.

A `Model` wraps a client, and `server` learns that server's quirks. `recording` turns prompts into
traces, and `serving` and `served` put a fitted policy in front of models. `replies/` reads a
response, `logs/` reads the logs of other tools, and `votes/` makes traces from sampled answers.
None of it needs JAX.
"""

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
