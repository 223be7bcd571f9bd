"""A local server whose model thinks in words, and whose answer settles before it has finished.

It can stand for llama.cpp, vLLM, SGLang or a hosted API, and keeps a ledger as `billing_server`
does. A token is a word, or a marker such as <think>.
"""

import json
import math
import re
from functools import partial
from typing import Any

import numpy as np
from helpers import billing_server

_TOKEN = re.compile(r"\s*(?:<[^<>]+>|[^\s<]+)")


class Server(billing_server.Server):
    def __init__(
        self, owner: str = "sglang", cache: str = "", length: int = 200, settles: float = 0.25
    ) -> None:
        super().__init__()
        self.RequestHandlerClass = Handler
        self.owner, self.length, self.settles = owner, length, settles
        self.cache = cache
        """What it keeps: nothing, "prompts", or "everything" that it has generated too."""
        self.template_opens = False
        self.marks = ("<think>", "</think>")
        self.answer_words = 2
        self.kept: dict[int, list[str]] = {}

    def chain(self, question: int) -> tuple[int, int, bool]:
        """A question's words of thinking, the word at which it settles, and whether it is right."""
        rng = np.random.default_rng(question)
        length = int(self.length * rng.lognormal(0, 0.4)) + 2
        return (
            length,
            int(length * min(self.settles * rng.lognormal(0, 0.5), 1)),
            rng.random() < 0.9,
        )

    def answer(self, question: int, thought: int) -> tuple[str, float]:
        """The answer after so many words, and its chance."""
        _, settles, is_right = self.chain(question)
        rng = np.random.default_rng([question, thought])
        if thought >= settles:
            return str((question + (not is_right)) % 10), rng.beta(12, 1)
        return str(rng.integers(10)), rng.beta(3, 3)

    def rendered(self, messages: list[Any]) -> str:
        turns = "".join(f"<{x['role']}> {x['content']} <end>" for x in messages)
        return f"{turns}<assistant>{self.marks[0] * self.template_opens}"

    def go_on(self, prompt: str, most: int | None) -> tuple[list[tuple[str, float]], str, Any]:
        """The tokens with their chances, why they end, and the usage."""
        question, (opening, closing) = int(re.findall(r"\d+", prompt)[0]), self.marks
        said = _TOKEN.findall(prompt.rpartition("<assistant>")[2])
        thought, length = sum(x == " hm" for x in said), self.chain(question)[0]
        answer, chance = self.answer(question, thought)
        if "final answer is" in prompt:
            assert closing in prompt.rpartition("<assistant>")[2], "a probe must end the thinking"
            rest = [(f" {answer}.", chance), ("\nOr", 0.2), (" 77", 0.1)]
        else:
            chances = np.random.default_rng(question).uniform(0.1, 0.9, length)
            whole = [(opening, 1.0)] * bool(opening)
            whole += [(" hm", each) for each in chances.tolist()]
            whole += [(closing, 1.0)] * bool(closing) + [(" so", 1.0)] * self.answer_words
            rest = [*whole, (f" {self.answer(question, length)[0]}", 1.0)][len(said) :]
        given, tokens = rest[:most], [x.strip() for x in _TOKEN.findall(prompt)]
        pairs = zip(tokens[:-1], self.kept.get(question, ()), strict=False)
        cached = next((n for n, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))
        if self.cache:
            self.kept[question] = tokens + [x.strip() for x, _ in given] * (self.cache != "prompts")
        self.ledger.append((len(tokens) - cached, len(given), cached))
        usage = {"prompt_tokens": len(tokens), "completion_tokens": len(given)}
        details = {"prompt_tokens_details": {"cached_tokens": cached}}
        return given, "length" if len(given) < len(rest) else "stop", usage | details

    def complete(self, request: Any) -> Any:
        if "prompt" in request:
            given, ending, usage = self.go_on(request["prompt"], request.get("max_tokens", 16))
            logprobs = {
                "tokens": [x for x, _ in given],
                "token_logprobs": [math.log(x) for _, x in given],
            }
            choice: Any = {"text": "".join(x for x, _ in given), "logprobs": logprobs}
        else:
            messages, said = request["messages"], ""
            if self.owner == "sglang" and request.get("continue_final_message"):
                messages, said = messages[:-1], messages[-1]["content"]
            given, ending, usage = self.go_on(
                self.rendered(messages) + said, request.get("max_tokens")
            )
            choice = {
                "message": {"role": "assistant", "content": "".join(x for x, _ in given)},
                "logprobs": {"content": [{"token": x, "logprob": math.log(p)} for x, p in given]},
            }
        return self.alter(
            {"choices": [choice | {"index": 0, "finish_reason": ending}], "usage": usage}
        )


class Handler(billing_server.Handler):
    server: Server

    def do_GET(self) -> None:
        self.send({"data": [{"id": "model", "owned_by": self.server.owner}]})

    def do_POST(self) -> None:
        if self.path.startswith("/v1/"):
            return super().do_POST()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "tokens" in request:
            return self.send({"prompt": bytes(request["tokens"]).decode()})
        prompt = self.server.rendered(request["messages"])
        return self.send(
            {"tokens": list(prompt.encode())} if self.path == "/tokenize" else {"prompt": prompt}
        )


serving = partial(billing_server.serving, Server)
