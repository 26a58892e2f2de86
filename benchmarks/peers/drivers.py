"""Each peer's side of a comparison. The peers' own Python runs this file, and it prints JSON."""

import functools
import json
import socket
import sys
import time


def rlms(url, question, at_once):
    from rlm import RLM
    from rlm.core import rlm

    if at_once:  # RLM has no argument for it
        rlm.LMHandler = functools.partial(rlm.LMHandler, batch_max_concurrent=at_once)
    server = {"base_url": url, "api_key": "none"}
    runtime = RLM(
        backend_kwargs={**server, "model_name": "root"},
        other_backends=["openai"],
        other_backend_kwargs=[{**server, "model_name": "sub"}],
    )
    return int(runtime.completion("some text", root_prompt=question).response)


def dspy(url, question, at_once):
    import dspy
    from dspy.primitives.local_interpreter import LocalInterpreter

    server = {"api_base": url, "api_key": "none", "model_type": "chat"}
    root, sub = dspy.LM("openai/dspy", **server), dspy.LM("openai/sub", **server)
    dspy.configure(lm=root)
    runtime = dspy.RLM(
        "context, query -> answer",
        max_llm_calls=10**6,
        sub_lm=sub,
        interpreter_factory=LocalInterpreter,
    )
    if at_once:  # likewise
        runtime._make_llm_tools = functools.partial(runtime._make_llm_tools, max_workers=at_once)
    return int(runtime(context="some text", query=question).answer)


def echo(text):
    return text


def rates(batch, size, repeats):
    """Jobs a second, in each of several batches after one to warm up."""
    found = []
    for repeat in range(repeats + 1):
        texts = [f"{repeat} {n}" for n in range(size)]
        started = time.perf_counter()
        assert batch(texts) == texts
        found.append(size / (time.perf_counter() - started))
    return found[1:]


def dask(size, workers, repeats, unqueued):
    from dask import config
    from distributed import Client, LocalCluster

    if unqueued:  # by default a worker is sent two tasks at a time, where frlm's gets hundreds
        config.set({"distributed.scheduler.worker-saturation": "inf"})
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        return rates(lambda texts: client.gather(client.map(echo, texts)), size, repeats)


def ray(size, workers, repeats):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not see a network"
    socket.sethostname("localhost")
    import ray

    with ray.init(num_cpus=workers, include_dashboard=False, object_store_memory=200 * 2**20):
        remote = ray.remote(echo)
        return rates(lambda texts: ray.get([remote.remote(text) for text in texts]), size, repeats)


def sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    passages, queries = json.load(sys.stdin)
    model = SentenceTransformer(name, device="cpu")
    model.max_seq_length = 512
    asked = model.encode(queries)
    started, cpu = time.perf_counter(), time.process_time()
    found = model.encode(passages)
    times = {"wall_s": time.perf_counter() - started, "cpu_s": time.process_time() - cpu}
    return {"passages": found.tolist(), "queries": asked.tolist(), **times}


if __name__ == "__main__":
    peers = rlms, dspy, dask, ray, sentence_transformers
    peer = {each.__name__: each for each in peers}[sys.argv[1]]
    print(json.dumps(peer(*json.loads(sys.argv[2]))))
