"""The documents, the seeded queries, and their expected results."""

import bisect
import gzip
import itertools
import json
import os
import random
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Document = dict[str, Any]

SAMPLE_PATH = Path(__file__).resolve().parents[2] / "data/cities-sample.jsonl.gz"
DOCUMENTS_PATH = Path(os.environ.get("DOCUMENTS", SAMPLE_PATH))
SEED = 1
BATCH_SIZE = 1_000
CONNECTION_COUNT = 16
PAGE_SIZE = 25  # limit of range, covered and in
MAX_RESULTS = 1_000  # limit of point, array and scan; no result reaches it
QUERY_POOL_SIZE = 4_800
WRITE_POOL_SIZE = 16_000
MAX_OPS = 1_000_000  # per connection and workload

INDEXES = (("name",), ("country", "population"), ("timezone", "name"))
READS = ("point", "range", "covered", "in", "scan", "array")
WRITES = ("fresh", "insert", "update")
WORKLOADS = ("load", "build", *READS, *WRITES)  # in running order


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class Query:
    """The arguments and the expected result of one query.

    `args` by workload: point (name), array (alias), scan (minimum and maximum latitude),
    range and covered (country, minimum population), in (five countries, minimum population).
    """

    args: tuple[Any, ...]
    count: int
    populations: list[int] | None  # descending; None if any `count` matches are correct

    def is_correct(self, workload: str, rows: list[Document]) -> bool:
        actual = [row["population"] for row in rows]
        if self.populations is None:
            *countries, min_population = self.args
            matching_ids = {row["_id"] for row in rows if row["country"] in countries}
            return len(rows) == len(matching_ids) == self.count and all(
                p >= min_population for p in actual
            )
        if workload not in ("range", "covered"):
            actual.sort(reverse=True)
        return actual == self.populations


def _make_exact_query(args: tuple[Any, ...], populations: Iterable[int]) -> Query:
    ordered = sorted(populations, reverse=True)
    return Query(args, len(ordered), ordered)


def _fold_text(text: str) -> str:
    """Return a key that is equal for all strings that ICU may collate as equal."""
    if text.isascii():
        return text
    return "".join(
        str(unicodedata.digit(c, c))
        for c in unicodedata.normalize("NFKC", text)
        if unicodedata.category(c) not in ("Cf", "Cc", "Mn", "Lm")
    )


class WorkloadPlan:
    """The documents and queries of a run, which are the same for every system."""

    def __init__(self, limit: int | None, workloads: Iterable[str]) -> None:
        with gzip.open(DOCUMENTS_PATH, "rb") as lines:
            self.docs: list[Document] = [
                json.loads(line) for line in itertools.islice(lines, limit)
            ]
        size = min(WRITE_POOL_SIZE, len(self.docs)) // CONNECTION_COUNT * CONNECTION_COUNT
        # Updated by `update`; copied under new ids by `insert` and `fresh`. Connection c of n
        # takes items c, c + n, ... of a pool, so no two connections write the same document.
        self.write_pool = random.Random(SEED).sample(self.docs, size)
        self._by_country: dict[str, list[int]] = defaultdict(list)
        for doc in self.docs:
            self._by_country[doc["country"]].append(doc["population"])
        for populations in self._by_country.values():
            populations.sort()
        self.queries = {
            workload: self._generate_queries(workload)
            for workload in workloads
            if workload in READS
        }

    def split_batches(self) -> list[list[Document]]:
        return [self.docs[i : i + BATCH_SIZE] for i in range(0, len(self.docs), BATCH_SIZE)]

    def _generate_queries(self, workload: str) -> list[Query]:
        rng = random.Random(SEED)
        if workload == "point":
            return self._generate_equality_queries(rng, lambda doc: [doc["name"]])
        if workload == "array":
            return self._generate_equality_queries(rng, lambda doc: doc.get("aliases", []))
        if workload == "scan":
            return [self._generate_scan_query(rng) for _ in range(CONNECTION_COUNT)]
        generate_query = self._generate_in_query if workload == "in" else self._generate_range_query
        return [generate_query(rng) for _ in range(QUERY_POOL_SIZE)]

    def _generate_equality_queries(
        self, rng: random.Random, values: Callable[[Document], list[str]]
    ) -> list[Query]:
        matches: dict[str, list[int]] = defaultdict(list)
        for doc in self.docs:
            for value in set(values(doc)):
                matches[value].append(doc["population"])
        spelling_counts: dict[str, int] = defaultdict(int)
        for value in matches:
            spelling_counts[_fold_text(value)] += 1
        sampled = (values(doc) for doc in rng.choices(self.docs, k=4 * QUERY_POOL_SIZE))
        candidates = (rng.choice(options) for options in sampled if options)
        usable = (
            value
            for value in candidates
            if spelling_counts[_fold_text(value)] == 1 and len(matches[value]) < MAX_RESULTS
        )
        return [
            _make_exact_query((value,), matches[value])
            for value in itertools.islice(usable, QUERY_POOL_SIZE)
        ]

    def _get_top_populations(self, country: str, min_population: int) -> list[int]:
        populations = self._by_country[country]
        first_match = bisect.bisect_left(populations, min_population)
        return populations[max(first_match, len(populations) - PAGE_SIZE) :]

    def _generate_range_query(self, rng: random.Random) -> Query:
        doc = rng.choice(self.docs)
        args = (doc["country"], doc["population"])
        return _make_exact_query(args, self._get_top_populations(*args))

    def _generate_in_query(self, rng: random.Random) -> Query:
        sampled = (doc["country"] for doc in rng.choices(self.docs, k=100))
        countries = list(dict.fromkeys(sampled))[:5]
        min_population = rng.choice((1_000, 10_000, 100_000))
        match_count = sum(
            len(self._get_top_populations(country, min_population)) for country in countries
        )
        return Query((*countries, min_population), min(PAGE_SIZE, match_count), None)

    def _generate_scan_query(self, rng: random.Random) -> Query:
        low = rng.choice(self.docs)["location"]["lat"]
        high = round(low + 0.01, 5)
        populations = (
            doc["population"] for doc in self.docs if low <= doc["location"]["lat"] <= high
        )
        return _make_exact_query((low, high), populations)


def copy_document(doc: Document, workload: str, suffix: str) -> Document:
    """Return the document that `insert` or `fresh` writes. For `fresh`, its name is unique."""
    copy = {**doc, "_id": f"{doc['_id']}-{workload}-{suffix}"}
    if workload == "fresh":
        copy["name"] = f"{doc['name']} #{suffix}"
    return copy
