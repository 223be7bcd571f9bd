"""A local server that answers and bills as OpenAI's chat API does, and keeps its own ledger."""

import json
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np

KEY = "secret-0123456789abcdef"


def prompt(question: int, tokens: int = 40) -> str:
    """Of about so many tokens, each a word."""
    return f"question {question} " + "word " * (tokens + question % 7 - 5)


def truth(question: int) -> str:
    return str(question % 10)


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, reply_tokens: int = 1, seed: int = 0) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.reply_tokens = reply_tokens
        self.cap = 128
        """The most samples that a request gets."""
        self.refusal: tuple[int, str] | None = None
        """The status and the message for a request that asks for more. Without, it gets fewer."""
        self.counts_one_choice = False
        self.caches = False
        """Whether all but a word of a prompt that it has seen are cached."""
        self.seen: set[str] = set()
        self.rng, self.lock = np.random.default_rng(seed), threading.Lock()
        self.requests: list[Any] = []
        self.ledger: list[tuple[int, int, int]] = []
        """The tokens of each request: fresh ones of the prompt, the replies', and cached ones."""
        self.status: Callable[[int], int] = lambda number: 200
        """The reply's, for the request of this number."""
        self.error: str | None = None
        """The message of a status that is not 200. By default it quotes the key."""
        self.alter: Callable[[Any], Any] = lambda body: body

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/v1"

    def bill(self, prices: tuple[float, ...] = (1, 1), since: int = 0) -> float:
        return float(np.sum(np.reshape(self.ledger[since:], (-1, 3)) @ (*prices, prices[0])[:3]))

    def complete(self, request: Any) -> Any:
        """Each question has its own chance of a right sample, and three wrong answers."""
        text = request["messages"][-1]["content"]
        question = int([*re.findall(r"\d+", text), 0][0])
        ease = np.random.default_rng(question).beta(2.2, 0.6)
        ease = 1 - (1 - ease) / 5 if request["model"] == "large" else ease
        choices, lengths = [], []
        for index in range(min(request.get("n", 1), self.cap)):
            wrong = self.rng.random() > ease
            answer = str((question + wrong * self.rng.integers(1, 4)) % 10)
            length = max(round(self.reply_tokens * self.rng.uniform(0.6, 1.4)), 1)
            top = {answer: ease, "other": (1 - ease) * 0.9}
            listed = [{"token": x, "logprob": math.log(p + 1e-12)} for x, p in top.items()]
            logprobs = {"content": [{**listed[0], "top_logprobs": listed}]}
            choices.append(
                {
                    "index": index,
                    "message": {"role": "assistant", "content": "so " * (length - 1) + answer},
                    "finish_reason": "stop",
                    "logprobs": logprobs if request.get("logprobs") else None,
                }
            )
            lengths.append(length)
        words = len(text.split())
        cached = (words - 1) * (self.caches and text in self.seen)
        self.seen.add(text)
        self.ledger.append((words - cached, sum(lengths), cached))
        counted = lengths[0] if self.counts_one_choice else sum(lengths)
        usage = {
            "prompt_tokens": words,
            "completion_tokens": counted,
            "total_tokens": words + counted,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        about = {"id": "c", "object": "chat.completion", "created": 0, "model": request["model"]}
        return self.alter({**about, "choices": choices, "usage": usage})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.requests.append(request)
            status = self.server.status(len(self.server.requests))
            message = self.server.error or f"Refused {self.headers['Authorization'][7:]}."
            if self.server.refusal and request.get("n", 1) > self.server.cap:
                status, message = self.server.refusal
            refusal = {"error": {"message": message}}
            content = self.server.complete(request) if status == 200 else refusal
        self.send(content, status)

    def send(self, content: Any, status: int = 200) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        pass


@contextmanager
def serving(kind: type[Server] = Server, /, **behaviour: Any) -> Iterator[Any]:
    with kind(**behaviour) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
