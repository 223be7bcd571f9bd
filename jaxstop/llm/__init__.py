"""Record language models' replies, and serve a policy, through the OpenAI SDK.

A `Model` wraps a client. `server` learns that server's quirks, and `continuation` how it goes on
from half a reply. `recording` turns prompts into traces through `calls`, and `serving` and `served`
put a fitted policy in front of models. `replies/` reads a response, `logs/` reads the logs of other
tools, `votes/` makes traces from sampled answers, and `chains/` stops a model's thinking part way.
None of it needs JAX.
"""

from jaxstop.llm.chains.recording import record_thinking
from jaxstop.llm.model import Model
from jaxstop.llm.recording import record_models, record_votes
from jaxstop.llm.served import CallFailed, Served
from jaxstop.llm.serving import acascade, athink, avote, cascade, think, vote

__all__ = [
    "CallFailed",
    "Model",
    "Served",
    "acascade",
    "athink",
    "avote",
    "cascade",
    "record_models",
    "record_thinking",
    "record_votes",
    "think",
    "vote",
]
