"""Recording and serving through a real llama-server, against its own count of what it generated.

The model is a tiny one with random weights, so nothing is downloaded.
"""

import asyncio
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import gguf
import numpy as np
import pytest
from openai import AsyncOpenAI, OpenAI

import jaxstop as js
from jaxstop import llm

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="no llama-server on PATH")

WORDS = [
    "<unk>",
    "<s>",
    "</s>",
    *(f"<0x{x:02X}>" for x in range(256)),
    "▁1",
    "▁2",
    "▁so",
    "▁it",
    "▁is",
]
WIDTH = 32
OF_REPLIES = {"prices": (0, 1), "answer": r"\d", "max_tokens": 8, "temperature": 1}


def write_model(path):
    """It says one of its five words or ends, each about as often."""
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(1024)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(WORDS)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 5)
    embedding, output = rng.normal(0, 0.02, (2, len(WORDS), WIDTH))
    embedding[:, 0], output[[2, -1, -2, -3, -4, -5], 0] = 1, 5
    layer = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    tensors = {
        **{"token_embd": embedding, "output": output},
        **{name: np.ones(WIDTH) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")},
        **{f"blk.0.{name}": rng.normal(0, 0.02, (WIDTH, WIDTH)) for name in layer},
    }
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    write_model(path := tmp_path_factory.mktemp("llama") / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", path, "--port", str(port), "--metrics", "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def generated(address):
    with urlopen(f"{address}/metrics") as page:
        return float(re.search(rb"\nllamacpp:tokens_predicted_total (\S+)", page.read())[1])


def model(address, client=OpenAI, **options):
    return llm.Model(
        client(base_url=f"{address}/v1", api_key="none"), "tiny", **OF_REPLIES | options
    )


@pytest.mark.parametrize("samples", [16, 4])  # more than its slots, which it refuses, and as many
def test_a_recording_and_its_policy_cost_what_the_server_generated(address, tmp_path, samples):
    before, prompts = generated(address), [f"Question {x}" for x in range(12)]
    traces = llm.record_votes(model(address), prompts, tmp_path / "calls.jsonl", samples=samples)
    assert traces.lengths.tolist() == [samples] * 12
    assert traces.cost.sum() == generated(address) - before
    assert len(set(traces.cost)) > 3

    policy, before = js.fit(traces, price=1e-3, folds=2), generated(address)
    served = [llm.vote(policy, model(address), prompt, audit=0.5) for prompt in prompts]
    assert sum(each.cost for each in served) == generated(address) - before


def test_a_policy_from_another_server_is_billed_rightly_and_cut_off_replies_do_not_vote(address):
    policy = js.FittedPolicy(
        js.Threshold(), {"thresholds": np.array([9.0])}, ("lead",), 1, waves=[4]
    )
    no_end = {"max_tokens": 3, "answer": None, "extra_body": {"ignore_eos": True}}
    before = generated(address)
    served = asyncio.run(llm.avote(policy, model(address, AsyncOpenAI, **no_end), "Why?"))
    assert (served.answer, served.cost, generated(address) - before) == (None, 12, 12)


def test_a_response_of_four_choices_in_a_log_is_not_billed_as_one(address, tmp_path):
    client, before = OpenAI(base_url=f"{address}/v1", api_key="none"), generated(address)
    messages = [{"role": "user", "content": "Why?"}]
    body = client.chat.completions.create(model="tiny", messages=messages, n=4, logprobs=True)
    (tmp_path / "log.jsonl").write_text(
        f'{{"custom_id": "a", "response": {{"body": {body.model_dump_json()}}}}}'
    )
    assert sum(js.read_votes(tmp_path / "log.jsonl").tokens[0]) == generated(address) - before


def test_thinking_costs_what_the_server_generated(address, tmp_path):
    settings = {"max_tokens": 24, "logit_bias": {"2": -2}}  # which makes it end less often
    before, prompts = generated(address), [f"Question {x}" for x in range(12)]
    traces = llm.record_thinking(model(address, **settings), prompts, tmp_path / "a", every=6)
    assert traces.cost.sum() == generated(address) - before
    assert (traces.lengths.max(), np.isnan(traces.column("chunk_logprob")).all()) == (4, False)

    policy, before = js.fit(traces, price=1e-2, folds=2), generated(address)
    served = [llm.think(policy, model(address, **settings), x, audit=0.5) for x in prompts]
    assert sum(each.cost for each in served) == generated(address) - before
