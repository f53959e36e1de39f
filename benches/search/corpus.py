#!/usr/bin/env python3
"""Write WordNet's glosses and their all-MiniLM-L6-v2 embeddings to a directory.

WordNet 3.0 is Princeton University's; Debian ships it as wordnet-base.
Install the dependencies with `pip install -r requirements.txt`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSION = 384
BATCH_SIZE = 64


def read_glosses(wordnet_directory: Path) -> list[dict[str, str]]:
    """Return one document per synset, with its offset and type as `_id`."""
    documents = []
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        for line in (wordnet_directory / f"data.{part_of_speech}").read_text().splitlines():
            if not line.startswith(" "):  # only the licence header is indented
                synset, _, gloss = line.partition("|")
                document_id = f"{synset[:8]}{synset[12]}"
                documents.append(
                    {"_id": document_id, "part": part_of_speech, "gloss": gloss.strip()}
                )
    return documents


def embed_texts(texts: list[str], thread_count: int) -> NDArray[np.float32]:
    """Return one mean-pooled unit vector per text. A `thread_count` of 0 uses every core."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    vectors = np.zeros((len(texts), DIMENSION), np.float32)
    indexes_by_length = np.argsort([len(text) for text in texts])  # minimizes padding
    for offset in range(0, len(texts), BATCH_SIZE):
        batch = indexes_by_length[offset : offset + BATCH_SIZE]
        encodings = tokenizer.encode_batch([texts[index] for index in batch], padding=Padding())
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        token_sums = (model.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        vectors[batch] = token_sums / np.linalg.norm(token_sums, axis=1, keepdims=True)
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    documents = read_glosses(args.wordnet)
    args.output_directory.mkdir(parents=True, exist_ok=True)
    lines = "".join(json.dumps(document) + "\n" for document in documents)
    (args.output_directory / "glosses.jsonl").write_text(lines)
    embeddings = embed_texts([document["gloss"] for document in documents], args.threads)
    np.save(args.output_directory / "embeddings.npy", embeddings)


if __name__ == "__main__":
    main()
