"""Recall by meaning, with a small embedding model on the CPU.

    python examples/recall.py agent.db "What can't she eat?"

The first run downloads the model from Hugging Face. Later runs need no network.
"""

import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from langgraph.store.base import PutOp
from tokenizers import Padding, Tokenizer, Truncation

from edgeckpt import EdgeStore

MODEL = "Xenova/all-MiniLM-L6-v2"
NAMESPACE = ("users", "ada", "facts")
FACTS = [
    "Ada is allergic to peanuts.",
    "Ada cycles to the office every morning.",
    "Ada's daughter plays the violin.",
    "The spare key is under the blue flowerpot.",
    "The boiler was last serviced in March.",
]


def model_file(name):
    try:
        return hf_hub_download(MODEL, name, local_files_only=True)
    except LocalEntryNotFoundError:
        return hf_hub_download(MODEL, name)


def load_embedder():
    session = onnxruntime.InferenceSession(model_file("onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(model_file("tokenizer.json")).compile()

    def embed(texts):
        encoded = tokenizer.encode_batch(list(texts), padding=Padding(), truncation=Truncation(256))
        ids = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = session.run(None, inputs)[0]
        return (tokens * mask[:, :, None]).sum(axis=1).tolist()  # cosine ignores the length

    return embed


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    index = {"dims": 384, "embed": load_embedder(), "fields": ["text"]}
    with EdgeStore(sys.argv[1], index=index) as store:
        if not store.search(NAMESPACE, limit=1):
            store.batch(PutOp(NAMESPACE, str(n), {"text": fact}) for n, fact in enumerate(FACTS))
        for question in sys.argv[2:]:
            (best,) = store.search(NAMESPACE, query=question, limit=1)
            print(f"{question} {best.value['text']} ({best.score:.2f})")
