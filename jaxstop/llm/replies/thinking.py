"""Separate a reasoning model's thinking from its answer, when both are in one text.

Each family of models marks its thinking in its own way. Every reader of replies comes through here,
so that no answer is taken from the thinking.
"""

import re

# The markers of DeepSeek and Qwen, Mistral, Kimi, Cohere, OpenThinker, Gemma, Granite and gpt-oss,
# whose own are also seen with their special tokens taken out.
_TAGS = "think|thinking|thought|reasoning|seed:think"
_OPENING = re.compile(
    rf"<(?:{_TAGS})>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|begin_of_thought\|>"
    r"|<\|channel>thought|<\|channel\|>analysis|\Aanalysis(?=[A-Z])"
    r"|Here is my thought process:"
)
CLOSING = re.compile(
    rf"</(?:{_TAGS})>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|assistantfinal"
    r"|<\|END_THINKING\|>(?:<\|START_RESPONSE\|>)?|Here is my response:"
    r"|<channel\|>|<\|channel\|>final[^\n]{0,40}?<\|message\|>"
)
_MARKER = re.compile(f"(?P<opening>{_OPENING.pattern})|{CLOSING.pattern}")
_CLOSINGS = {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|><|START_RESPONSE|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "Here is my thought process:": "\nHere is my response:",
}
SPECIAL_TOKENS = sorted(
    {*re.findall(r"<[^<>]+>|\[[^]]+]", " ".join([*_CLOSINGS, *_CLOSINGS.values()]))}
    | {"<think>", "</think>", "<seed:think>", "</seed:think>"}
)
"""Those of the markers that a server may leave out of a reply's text, unless it is told not to."""


def answer_spans(text: str) -> list[tuple[int, int]]:
    """Find the start and end of each stretch of text that is outside the thinking and not blank.

    Thinking needs no opening marker, as many chat templates put that in the prompt.
    """
    spans: list[tuple[int, int]] = []
    start, is_thinking = 0, False
    for marker in _MARKER.finditer(text):
        if not is_thinking:
            spans = [*spans, (start, marker.start())] if marker["opening"] else []
        start, is_thinking = marker.end(), bool(marker["opening"])
    spans += [] if is_thinking else [(start, len(text))]
    return [(start, end) for start, end in spans if text[start:end].strip()]


def has_thinking(text: str) -> bool:
    """Tell whether a text has any marker that opens or closes a model's thinking."""
    return _MARKER.search(text) is not None


def without_thinking(text: str) -> str:
    """Remove the thinking from a reply. Nothing is left if the thinking never finished."""
    if not has_thinking(text):
        return text
    return "".join(text[start:end] for start, end in answer_spans(text)).lstrip()


def last_opening(text: str) -> str:
    """Return the marker that opened the thinking in which a text ends, or "" if it ends outside."""
    last = [*_MARKER.finditer(text)][-1:]
    return (last[0]["opening"] or "") if last else ""


def closing_of(opening: str) -> str:
    """Return what a model writes to end the thinking that this marker opened."""
    return _CLOSINGS.get(opening, opening.replace("<", "\n</"))


def opens_thinking(prompt: str) -> bool:
    """Tell whether a prompt ends by opening the thinking, so that its reply begins inside it."""
    return any(not prompt[found.end() :].strip() for found in _OPENING.finditer(prompt))
