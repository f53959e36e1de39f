#!/usr/bin/env python3
"""Text, vector and bitmap queries against PostgreSQL, SQLite's FTS5 and LanceDB, on one connection.

It takes the environment variables of ../peers/compare.py and the directory that corpus.py wrote.
The text queries also need LAYER_BENCH, the path of the compiled benchmark `layer`.
Install the dependencies with `pip install -r requirements.txt`.
"""

import argparse
import gc
import itertools
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import apsw
import lancedb
import numpy as np
import psycopg
import pyarrow

sys.path.append(str(Path(__file__).resolve().parents[1] / "peers"))
from couch import HEADERS, Mango
from postgres import PostgreSQL
from workloads import Document, WorkloadPlan, dumps

T = TypeVar("T")
PostgresConnection: TypeAlias = psycopg.Connection[Any]
QUERY_COUNT = 200


def measure_queries(run_query: Callable[[T], Any], queries: Sequence[T]) -> tuple[float, list[Any]]:
    """Return the queries per second and the results, measured after one warm-up pass."""
    for query in queries:
        run_query(query)
    start = time.perf_counter()
    responses = [run_query(query) for query in queries]
    return len(queries) / (time.perf_counter() - start), responses


class HttpClient:
    """A minimal HTTP client, because the overhead of http.client exceeds a query's latency."""

    def __init__(self, mango: Mango) -> None:
        self.mango = mango
        self.head = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items())

    def measure_requests(self, endpoint: str, bodies: list[Document]) -> tuple[float, list[Any]]:
        with socket.create_connection(("127.0.0.1", self.mango.port)) as connection:
            replies = connection.makefile("rb")

            def run_query(request: bytes) -> Any:
                connection.sendall(request)
                length = 0
                while (line := replies.readline()) != b"\r\n":
                    if line.startswith(b"content-length"):
                        length = int(line[15:])
                return json.loads(replies.read(length))

            head = f"POST {self.mango.db}/{endpoint} HTTP/1.1\r\nHost: x\r\n{self.head}"
            texts = [json.dumps(body) for body in bodies]
            requests = [f"{head}Content-Length: {len(t)}\r\n\r\n{t}".encode() for t in texts]
            return measure_queries(run_query, requests)

    def load_documents(self, documents: list[Document], *indexes: str) -> None:
        db = self.mango.db
        self.mango.send_request("DELETE", db)
        self.mango.send_request("PUT", db)
        for offset in range(0, len(documents), 1000):
            self.mango.send_request(
                "POST", f"{db}/_bulk_docs", dumps({"docs": documents[offset : offset + 1000]})
            )
        for number, index in enumerate(indexes):
            self.create_index(f"i{number}", index)

    def create_index(self, name: str, definition: str) -> None:
        start, db = time.perf_counter(), self.mango.db
        sql = f"CREATE OR REPLACE INDEX {name} ON {db[1:]} {definition}"
        self.mango.send_request("POST", f"{db}/_sql", dumps({"sql": sql}))
        print(f"  mango built {definition} in {time.perf_counter() - start:.1f} s")
        time.sleep(15 if self.mango.cluster_file else 4)  # wait for compaction or a flush


def copy_into(connection: PostgresConnection, table: str, rows: list[tuple[Any, ...]]) -> None:
    with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def measure_select(
    connection: PostgresConnection, sql: str, queries: Sequence[tuple[Any, ...]]
) -> tuple[float, list[Any]]:
    return measure_queries(
        lambda args: connection.execute(sql, args, prepare=True).fetchall(), queries
    )


def generate_text_queries(glosses: list[Document]) -> dict[str, list[str]]:
    """Return seeded queries by query type, in the syntax common to mango and FTS5."""
    rng = random.Random(1)
    texts = [re.findall("[a-z]+", gloss["gloss"].lower()) for gloss in glosses]
    counts = Counter(word for words in texts for word in set(words))
    # PostgreSQL drops stop words, so exclude them: each is either short or very common.
    usable = {word for word, count in counts.items() if len(word) > 5 and count < 3000}
    common = sorted(usable, key=lambda word: (-counts[word], word))[:QUERY_COUNT]
    pairs = [pair for words in texts for pair in itertools.pairwise(words) if set(pair) <= usable]
    sampled = rng.sample(pairs, QUERY_COUNT)
    return {
        "one word": [a for a, _ in sampled],
        "common word": common,
        "AND": [f"{a} AND {b}" for a, b in sampled],
        "OR": [f"{a} OR {b}" for a, b in sampled],
        "phrase": [f'"{a} {b}"' for a, b in sampled],
    }


def compare_text_search(http: HttpClient, connection: PostgresConnection, corpus: Path) -> None:
    glosses = [json.loads(line) for line in (corpus / "glosses.jsonl").open()]
    kinds = generate_text_queries(glosses)
    connection.execute(
        "CREATE TABLE glosses (doc jsonb, words tsvector"
        " GENERATED ALWAYS AS (to_tsvector('english', doc->>'gloss')) STORED)"
    )
    copy_into(connection, "glosses (doc)", [(dumps(gloss),) for gloss in glosses])
    connection.execute("CREATE INDEX ON glosses USING gin (words)")
    connection.execute("VACUUM ANALYZE glosses")
    sqlite = apsw.Connection(":memory:")
    sqlite.execute("CREATE VIRTUAL TABLE g USING fts5(gloss, doc UNINDEXED, tokenize=porter)")
    with sqlite:
        sqlite.executemany("INSERT INTO g VALUES (?, ?)", [(g["gloss"], dumps(g)) for g in glosses])
    sqlite.execute("INSERT INTO g(g) VALUES ('optimize')")
    http.load_documents(glosses, "(gloss) USING TERM WITH (analyzer = english)")
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("".join(json.dumps(queries) + "\n" for queries in kinds.values()))
        file.flush()
        env = os.environ | {"GLOSSES": str(corpus / "glosses.jsonl"), "QUERIES": file.name}
        library_output = subprocess.check_output(
            [os.environ["LAYER_BENCH"], "text"], env=env, text=True
        )

    postgres_sql = (
        "SELECT doc FROM glosses, websearch_to_tsquery('english', %s) q WHERE words @@ q"
        " ORDER BY ts_rank(words, q) DESC LIMIT 10"
    )
    fts5_sql = "SELECT doc FROM g WHERE g MATCH ? ORDER BY rank LIMIT 10"
    for (kind, queries), library_rate in zip(
        kinds.items(), map(float, library_output.split()), strict=True
    ):
        bodies = [{"selector": {"$text": words}, "limit": 10} for words in queries]
        mango_rate, responses = http.measure_requests("_find", bodies)
        postgres_rate, rows = measure_select(
            connection, postgres_sql, [(words.replace(" AND", ""),) for words in queries]
        )
        fts5_rate, fts5_rows = measure_queries(
            lambda words: sqlite.execute(fts5_sql, (words,)).fetchall(), queries
        )
        mango_rows = [response["docs"] for response in responses]
        row_counts = [sum(map(len, results)) for results in (mango_rows, rows, fts5_rows)]
        print(
            f"{kind:12} HTTP {mango_rate:6.0f}/s PostgreSQL {postgres_rate:6.0f}/s"
            f" {mango_rate / postgres_rate:5.2f}x  "
            f"library {library_rate:6.0f}/s FTS5 {fts5_rate:6.0f}/s"
            f" {library_rate / fts5_rate:5.2f}x  rows {row_counts}"
        )


def compare_vector_search(
    http: HttpClient, connection: PostgresConnection, corpus: Path, kinds: list[str]
) -> None:
    embeddings = np.round(np.load(corpus / "embeddings.npy").astype(np.float64), 6)
    np.random.default_rng(1).shuffle(embeddings)
    queries, stored = embeddings[:QUERY_COUNT], embeddings[QUERY_COUNT:]
    exact_neighbors = [set(np.argsort(-(stored @ query))[:10].tolist()) for query in queries]

    def print_result(label: str, rate: float, responses: list[list[int]]) -> None:
        hit_count = sum(
            len(expected_ids & set(ids))
            for expected_ids, ids in zip(exact_neighbors, responses, strict=True)
        )
        print(f"{label:32} recall {hit_count / (10 * QUERY_COUNT):.3f} {rate:7.1f}/s", flush=True)

    http.load_documents([{"_id": str(n), "v": vector.tolist()} for n, vector in enumerate(stored)])
    for kind in kinds:
        http.create_index("v", f"(v) USING {kind} WITH (metric = cosine)")
        for nprobe in ({}, {"nprobe": 20}, {"nprobe": 40}, {"nprobe": 80}):
            selectors = [{"v": {"$nearest": {"vector": q.tolist(), **nprobe}}} for q in queries]
            bodies = [
                {"selector": selector, "limit": 10, "fields": ["_id"]} for selector in selectors
            ]
            rate, responses = http.measure_requests("_find", bodies)
            ids = [[int(doc["_id"]) for doc in response["docs"]] for response in responses]
            print_result(f"mango {kind} {nprobe.get('nprobe', 'default')}", rate, ids)
    if http.mango.cluster_file:
        return

    list_count = 2 * int(len(stored) ** 0.5)  # mango's default
    connection.execute("CREATE EXTENSION vector; CREATE TABLE points (id int, v vector(384))")
    copy_into(
        connection, "points", [(n, dumps(vector.tolist())) for n, vector in enumerate(stored)]
    )
    connection.execute(
        f"CREATE INDEX ON points USING ivfflat (v vector_cosine_ops) WITH (lists={list_count})"
    )
    connection.execute("VACUUM ANALYZE points")
    nearest = "SELECT id FROM points ORDER BY v <=> %s::vector LIMIT 10"
    for probes in (20, 40, 80):
        connection.execute(f"SET ivfflat.probes = {probes}; SET enable_seqscan = off")
        rate, rows = measure_select(
            connection, nearest, [(dumps(query.tolist()),) for query in queries]
        )
        print_result(
            f"pgvector IVFFlat {probes}", rate, [[row[0] for row in result] for result in rows]
        )

    if "IVF_PQ" not in kinds:
        return
    with tempfile.TemporaryDirectory() as directory:
        column = pyarrow.FixedSizeListArray.from_arrays(stored.astype(np.float32).ravel(), 384)
        data = pyarrow.table({"id": np.arange(len(stored)), "vector": column})
        table = lancedb.connect(directory).create_table("points", data)
        table.create_index(metric="cosine", num_partitions=list_count, num_sub_vectors=96)

        def run_query(query: Any) -> list[int]:
            search = table.search(query).distance_type("cosine").nprobes(40).refine_factor(6)
            return list(search.select(["id", "_distance"]).limit(10).to_arrow()["id"].to_pylist())

        print_result("LanceDB IVF_PQ 40", *measure_queries(run_query, list(queries)))


def compare_bitmap_counts(
    http: HttpClient, connection: PostgresConnection, cities: list[Document]
) -> None:
    fields = ("country", "timezone", "admin1")
    http.load_documents(cities, *(f"({field}) USING BITMAP" for field in fields))
    connection.execute("CREATE TABLE cities (doc jsonb, country text, timezone text, admin1 text)")
    city_rows = [(dumps(city), *(city.get(field) for field in fields)) for city in cities]
    copy_into(connection, "cities", city_rows)
    connection.execute("CREATE INDEX ON cities (country, timezone, admin1)")  # for index-only scans
    connection.execute("VACUUM ANALYZE cities")
    complete_cities = [city for city in cities if "admin1" in city][: 5 * QUERY_COUNT]
    sampled = [tuple(city[field] for field in fields) for city in complete_cities]
    where = "SELECT count(*) FROM cities WHERE country = %s AND timezone = %s"
    for count, sql in ((2, where), (3, f"{where} AND admin1 <> %s")):
        conditions = [list(zip(fields, (c, t, {"$ne": a}), strict=True)) for c, t, a in sampled]
        mango_rate, responses = http.measure_requests(
            "_count", [{"selector": dict(c[:count])} for c in conditions]
        )
        postgres_rate, rows = measure_select(
            connection, sql, [values[:count] for values in sampled]
        )
        if [response["count"] for response in responses] != [row[0][0] for row in rows]:
            raise RuntimeError(f"mango and PostgreSQL return different counts for {count} fields")
        print(
            f"count, {count} fields {mango_rate:6.0f}/s PostgreSQL {postgres_rate:6.0f}/s"
            f" {mango_rate / postgres_rate:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="text,vectors,bitmaps")
    parser.add_argument("--kinds", default="IVF_SQ,IVF_FLAT,IVF_PQ")
    args = parser.parse_args()
    gc.disable()  # a collection takes half a second, which would distort one system's timing
    plan = WorkloadPlan(None, [])
    with (
        tempfile.TemporaryDirectory() as mango_directory,
        tempfile.TemporaryDirectory() as postgres_directory,
    ):
        mango, postgres = (
            Mango(plan, Path(mango_directory)),
            PostgreSQL(plan, Path(postgres_directory)),
        )
        try:
            mango.start()
            postgres.start()
            with postgres.connect() as connection:
                if "text" in args.only:
                    compare_text_search(HttpClient(mango), connection, args.corpus)
                if "bitmaps" in args.only:
                    compare_bitmap_counts(HttpClient(mango), connection, plan.docs)
                if "vectors" in args.only:
                    compare_vector_search(
                        HttpClient(mango), connection, args.corpus, args.kinds.split(",")
                    )
        finally:
            mango.stop()
            postgres.stop()


if __name__ == "__main__":
    main()
