#!/usr/bin/env python3
"""Derive a data set from the cities. It keeps their fields, so every workload can run on it."""

import argparse
import gzip
import itertools
import json
import random
import uuid
from collections.abc import Iterator
from pathlib import Path

from workloads import SEED, Document, dumps

ORDER_COUNT = 10_000


def generate_item(rng: random.Random) -> Document:
    lots = [
        {"lot": f"L{rng.getrandbits(32):08x}", "bins": rng.sample(range(900), 3)}
        for _ in range(rng.randint(1, 3))
    ]
    sku = f"SKU-{int(rng.paretovariate(0.7)):06}"
    return {"sku": sku, "count": rng.randint(1, 9), "cents": rng.randint(99, 99_999), "lots": lots}


def generate_orders(cities: list[Document]) -> Iterator[Document]:
    """Yield orders of 2 to 20 kB for Zipf-distributed cities. Indexed fields follow the items."""
    rng = random.Random(SEED)
    weights = [1 / rank for rank in range(10, 10 + len(cities))]
    for city in rng.choices(cities, weights, k=ORDER_COUNT):
        items = [generate_item(rng) for _ in range(round(14 * 9.5 ** (rng.random() ** 1.3)))]
        key = "order-" + "-".join(str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(3))
        location = {
            axis: round(degrees + rng.uniform(-1, 1), 5)
            for axis, degrees in city["location"].items()
        }
        yield {"_id": key, "items": items} | city | {"_id": key, "location": location}


def replicate_tenfold(docs: list[Document]) -> Iterator[Document]:
    """Yield `docs` and nine copies whose queried fields differ, so that result sizes stay equal."""
    yield from docs
    for copy_number, doc in itertools.product(range(1, 10), docs):
        yield doc | {
            "_id": f"{doc['_id']}.{copy_number}",
            "name": f"{doc['name']} {copy_number}",
            "location": doc["location"]
            | {"lat": round(doc["location"]["lat"] + 200 * copy_number, 5)},
            "aliases": [f"{alias} {copy_number}" for alias in doc.get("aliases", [])],
        }


def main() -> None:
    generators = {"orders": generate_orders, "tenfold": replicate_tenfold}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=generators)
    parser.add_argument("source", type=Path, help="gzipped JSON Lines")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    with gzip.open(args.source) as lines:
        docs = [json.loads(line) for line in lines]
    with gzip.open(args.out, "wt", compresslevel=1, encoding="utf-8") as out:
        out.writelines(dumps(doc) + "\n" for doc in generators[args.kind](docs))


if __name__ == "__main__":
    main()
