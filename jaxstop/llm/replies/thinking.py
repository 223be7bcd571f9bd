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


def opens_thinking(prompt: str) -> bool:
    """Tell whether a prompt ends by opening the thinking, so that its reply begins inside it."""
    return any(not prompt[found.end() :].strip() for found in _OPENING.finditer(prompt))
