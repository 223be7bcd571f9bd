"""flan-t5-small votes on each sentence in waves: the tokens that a certified policy saves."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import sst2
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import jaxstop
from jaxstop import llm
from jaxstop.traces.requests import spent_at_once

NAME, SAMPLES, PRICES = "google/flan-t5-small", 16, (1, 4)
PROMPT = "Review: {}\nIs this movie review positive or negative?"


class LocalClient:
    """Answers as a chat API does, and bills as one: the prompt once, and each sample's tokens."""

    def __init__(self) -> None:
        self.chat = SimpleNamespace(completions=self)
        self._tokenizer = AutoTokenizer.from_pretrained(NAME)
        self._network = AutoModelForSeq2SeqLM.from_pretrained(NAME)

    def create(self, model: str, messages: list[Any], n: int = 1) -> dict[str, Any]:
        prompt = self._tokenizer(messages[-1]["content"], return_tensors="pt")
        tokens = self._network.generate(
            **prompt, do_sample=True, num_return_sequences=n, max_new_tokens=2
        )
        texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return {
            "choices": [{"message": {"content": text}} for text in texts],
            "usage": {
                "prompt_tokens": prompt["input_ids"].numel(),
                "completion_tokens": int((tokens != self._tokenizer.pad_token_id).sum()),
            },
        }


def main() -> None:
    options = sst2.options(__doc__)
    torch.manual_seed(0)
    texts, labels = sst2.sentences(options.data, "dev", "test")
    prompts, truths = list(map(PROMPT.format, texts)), np.array(["negative", "positive"])[labels]
    model = llm.Model(LocalClient(), NAME, answer="positive|negative", prices=PRICES)
    path = options.calls / "sentiment-votes.jsonl"
    traces = llm.record_votes(
        model, prompts, path, samples=SAMPLES, truths=truths.tolist(), concurrency=1
    )
    rows = []
    for seed in range(options.seeds):
        logged, new = sst2.split(len(texts), seed)
        policy = jaxstop.fit(traces.take(logged), max_drop=0.01, seed=seed)
        served, full = [llm.vote(policy, model, prompts[x]) for x in new], traces.ends[new]
        rows.append(
            [
                policy.evidence["saving"]["value"],
                1 - sum(each.cost for each in served) / spent_at_once(traces)[full].sum(),
                np.mean([each.answer for each in served] == truths[new]),
                traces.reward[full].mean(),
            ]
        )
        print(f"Seed {seed}: {policy.in_words()}", np.round(rows[-1], 3))
    print(
        "Bill saved: {:.1%} predicted, {:.1%} measured. Accuracy: {:.1%}, and {:.1%} for one "
        "request for all the samples.".format(*np.mean(rows, axis=0))
    )


if __name__ == "__main__":
    main()
