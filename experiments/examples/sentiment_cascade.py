"""TF-IDF logistic regression, then DistilBERT: the time that a certified policy saves."""

import time
from typing import Any

import numpy as np
import sst2
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import pipeline

import jaxstop


def main() -> None:
    options = sst2.options(__doc__)
    torch.set_num_threads(1)
    words = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(C=10)
    )
    words.fit(*sst2.sentences(options.data, "train"))
    bert = pipeline(model="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    texts, labels = sst2.sentences(options.data, "dev", "test")  # neither model trained on these

    def cheap(text: str, previous: Any = None) -> dict[str, Any]:
        chances = words.predict_proba([text])[0]
        return {"answer": int(chances.argmax()), "confidence": float(chances.max())}

    def dear(text: str, previous: Any = None) -> dict[str, Any]:
        best = bert(text)[0]
        return {"answer": int(best["label"] == "POSITIVE"), "confidence": best["score"]}

    def stopped(text: str, policy: jaxstop.FittedPolicy) -> dict[str, Any]:
        run = policy.start()
        for stage in (cheap, dear):
            start, output = time.perf_counter(), stage(text)
            if run.should_stop(output, cost=time.perf_counter() - start):
                break
        return output

    right = dict(zip(texts, labels, strict=True))
    traces = jaxstop.record(
        [cheap, dear],
        texts,
        options.calls / "sentiment-cascade.jsonl",
        reward=lambda text, output: output["answer"] == right[text],
        features=lambda output: {"confidence": output["confidence"]},
    )
    rows = []
    for seed in range(options.seeds):
        logged, new = sst2.split(len(texts), seed)
        policy = jaxstop.fit(traces.take(logged), max_drop=0.01, seed=seed)
        seconds, correct = np.zeros(2), np.zeros(2)
        for index in new:  # in turns, so that both meet the same noise
            for way in (0, 1):
                start = time.perf_counter()
                output = stopped(texts[index], policy) if way else dear(texts[index])
                seconds[way] += time.perf_counter() - start
                correct[way] += output["answer"] == labels[index]
        # The evidence is against both stages, but the rival is DistilBERT alone.
        alone = traces.cost[traces.ends[logged]].mean()
        predicted = 1 - policy.evidence["held_out"]["cost"] / alone
        rows.append([predicted, 1 - seconds[1] / seconds[0], *correct[::-1] / len(new)])
        print(f"Seed {seed}: {policy.in_words()}", np.round(rows[-1], 3))
    print(
        "Time saved: {:.1%} predicted, {:.1%} measured. Accuracy: {:.1%}, and {:.1%} for "
        "DistilBERT alone.".format(*np.mean(rows, axis=0))
    )


if __name__ == "__main__":
    main()
