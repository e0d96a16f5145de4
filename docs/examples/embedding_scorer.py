"""Scores segments by the cosine of their embedding with the queries, times recency.

Run it with `--model` to use Xenova/all-MiniLM-L6-v2, which needs huggingface_hub, onnxruntime and tokenizers 1.x, and
downloads 23 MB once. Without that, it counts letter triples, so that it runs offline.
"""

import functools
import math
import sys
import tempfile
import zlib
from pathlib import Path

from provenance_es import Ledger, Policy


def cosine_times_recency(embed, half_life=50):
    """`embed` maps a text to a unit vector. The half life is in turns."""
    embed = functools.lru_cache(maxsize=4096)(embed)

    def scorer(request):
        queries = [embed(query) for query in request.queries]
        for candidate in request.candidates:
            vector = embed(candidate.text)
            cosines = [sum(a * b for a, b in zip(vector, query, strict=True)) for query in queries]
            # The user's newest words come first, and count the most.
            similarity = max([*cosines[:1], *(cosine / 3 for cosine in cosines)], default=0)
            yield similarity * 0.5 ** (candidate.age / half_life)

    return scorer


def unit(vector):
    length = math.hypot(*vector) or 1
    return [value / length for value in vector]


def minilm(repository="Xenova/all-MiniLM-L6-v2"):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    definition = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    definition.padding = None
    tokenizer = definition.compile()
    session = onnxruntime.InferenceSession(hf_hub_download(repository, "onnx/model_quantized.onnx"))

    def embed(text):
        ids = list(tokenizer.encode(text).ids)
        inputs = {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": [0] * len(ids)}
        states = session.run(None, {name: [row] for name, row in inputs.items()})[0]
        return unit(states[0].mean(axis=0).tolist())

    return embed


def letter_triples(text):
    counts = [0] * 512
    for start in range(len(text) - 2):
        counts[zlib.crc32(text[start : start + 3].lower().encode(errors="replace")) % 512] += 1
    return unit(counts)


if __name__ == "__main__":
    scorers = {"embedding": cosine_times_recency(minilm() if "--model" in sys.argv else letter_triples)}
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder) / "audit.db", scorers=scorers) as ledger:
        window = ledger.window("notes", Policy(budget=400, scorer="embedding"))
        (note,) = window.append({"role": "assistant", "content": "The vet says that the puppy needs its vaccine."})
        window.append([{"role": "assistant", "content": f"Invoice {n} was paid in full on time."} for n in range(40)])
        window.advance({"role": "user", "content": "Is the puppy due for a vaccine?"})
        window.require(note)
        print(window.explain(note))
        print(ledger.verify().not_recomputed)
