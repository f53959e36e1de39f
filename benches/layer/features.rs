//! Each feature compared with a baseline that does not use it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mango_layer::{Collection, Definition, DocumentWrite};
use serde_json::{Value, json};

use crate::context::{BenchContext, build_indexes, import_lines, make_standard_indexes, parse_query};
use crate::data::{City, increment_population};
use crate::measure::{Operation, measure_interleaved, measure_latencies, measure_rate, print_comparison};

/// Compares upserts with and without the Bloom filter.
pub async fn measure_bloom_filter(bench: &BenchContext) {
    let create_pair = async |name: &str, index_count: usize| {
        let create_collection = async |variant| {
            bench
                .create_collection(&format!("{name}{variant}"), make_standard_indexes().into_iter().take(index_count))
                .await
        };
        [create_collection(0).await, create_collection(1).await]
    };
    let (unindexed, indexed) = (create_pair("unindexed", 0).await, create_pair("indexed", 3).await);
    let updated_lines = bench.dataset.lines.iter().map(|line| increment_population(line).into()).collect();
    // New ids are imported in one round, because each import builds its own filters. Existing ids are imported in
    // interleaved rounds, which cancels drift.
    for (label, collections, lines, round_count) in [
        ("upsert, new ids, no index", &unindexed, bench.dataset.lines.to_vec(), 1),
        ("upsert, new ids, empty collection", &indexed, bench.dataset.lines.to_vec(), 1),
        ("upsert, every id exists", &indexed, updated_lines, 8),
        (
            "upsert, new ids, as many stored",
            &indexed,
            bench.dataset.copy_documents(bench.dataset.lines.len(), "new"),
            1,
        ),
    ] {
        let (mut elapsed_seconds, mut skipped_reads) = ([0.0; 2], 0);
        for (round, chunk) in lines.chunks(lines.len().div_ceil(round_count)).enumerate() {
            for variant in [round % 2, 1 - round % 2] {
                if round == 0 {
                    bench.wait_until_idle().await;
                }
                let (rate, report) = import_lines(&collections[variant], chunk, variant == 1).await;
                elapsed_seconds[variant] += chunk.len() as f64 / rate;
                skipped_reads += report.reads_skipped;
            }
        }
        let [unfiltered_rate, filtered_rate] = elapsed_seconds.map(|seconds| lines.len() as f64 / seconds);
        print_comparison(label, filtered_rate, "no filter", unfiltered_rate);
        println!("    {skipped_reads} reads skipped");
    }
}

type QueryBuilder = fn(&City) -> Value;

#[derive(Clone, Copy)]
enum QueryMode {
    Find,
    Count,
}

/// Returns the queries per second of one client, after a warm-up round, with `make_body` applied to 2,000 cities.
async fn measure_query_rate(
    bench: &BenchContext,
    collection: &Collection,
    make_body: QueryBuilder,
    mode: QueryMode,
) -> f64 {
    let queries: Arc<Vec<_>> = Arc::new(
        bench
            .dataset
            .cities
            .iter()
            .filter(|city| !city.aliases.is_empty())
            .take(2000)
            .map(|city| parse_query(make_body(city)))
            .collect(),
    );
    let collection = collection.clone();
    let run_query = move |sequence_number: usize| {
        let (collection, query) = (collection.clone(), queries[sequence_number % queries.len()].clone());
        async move {
            match mode {
                QueryMode::Find => collection.find(&query).await.map(drop).unwrap(),
                QueryMode::Count => collection.count(&query).await.map(drop).unwrap(),
            }
        }
    };
    measure_rate(1, run_query.clone()).await;
    measure_rate(1, run_query).await
}

/// Compares each kind of query plan with a full scan, and bitmap counts with B-tree counts.
pub async fn measure_queries(bench: &BenchContext) {
    let extra_indexes = [
        Definition::btree(["aliases.[]"]),
        Definition::btree(["population"]).filter(r#"{"country":"FR"}"#),
        Definition::btree(["admin1"]).include(["name"]),
        Definition::btree(["timezone"]),
    ];
    let (indexed, unindexed) = (
        bench.create_collection("indexed", make_standard_indexes().into_iter().chain(extra_indexes)).await,
        bench.create_collection("plain", []).await,
    );
    import_lines(&indexed, &bench.dataset.lines, true).await;
    import_lines(&unindexed, &bench.dataset.lines, true).await;
    bench.wait_until_idle().await;
    let cases: [(&str, QueryBuilder); 12] = [
        ("point", |city| json!({"selector": {"name": city.name}})),
        ("range, top 25", |city| json!({"selector": {"country": city.country}, "sort": [{"population": "desc"}]})),
        ("$in", |city| json!({"selector": {"name": {"$in": [city.name, "Oslo", "Lima"]}}})),
        (
            "$or across indexes",
            |city| json!({"selector": {"$or": [{"name": city.name}, {"_id": "33047"}, {"aliases": {"$all": ["Oslo"]}}]}}),
        ),
        ("array", |city| json!({"selector": {"aliases": {"$elemMatch": {"$eq": city.aliases[0]}}}})),
        ("covering, 25 rows", |city| json!({"selector": {"admin1": city.admin1}, "fields": ["name"]})),
        (
            "partial, top 25",
            |city| json!({"selector": {"country": "FR", "population": {"$lte": city.population}}, "sort": [{"population": "desc"}], "use_index": Definition::btree(["population"]).filter(r#"{"country":"FR"}"#).default_name().name}),
        ),
        (
            "sort in memory",
            |city| json!({"selector": {"name": city.name}, "sort": ["admin1", {"location.lat": "desc"}]}),
        ),
        (
            "text prefix",
            |city| json!({"selector": {"name": {"$beginsWith": city.name.chars().take(5).collect::<String>()}}}),
        ),
        ("choice of two indexes", |city| json!({"selector": {"country": city.country, "name": city.name}})),
        ("intersection", |city| json!({"selector": {"admin1": city.admin1, "timezone": city.timezone}})),
        ("skip 1,000", |city| json!({"selector": {"country": city.country}, "sort": ["population"], "skip": 1000})),
    ];
    for (label, make_body) in cases {
        print_comparison(
            label,
            measure_query_rate(bench, &indexed, make_body, QueryMode::Find).await,
            "no index",
            measure_query_rate(bench, &unindexed, make_body, QueryMode::Find).await,
        );
    }
    let first_page = parse_query(json!({"selector": {}, "sort": ["name"]}));
    let first_half = first_page.with_limit(bench.dataset.lines.len() as u64 / 2);
    let middle_page = first_page.after(indexed.find(&first_half).await.unwrap().summary.bookmark.unwrap());
    let measure_page_rate = |query: mango_layer::Query| {
        let indexed = indexed.clone();
        measure_rate(1, move |_: usize| {
            let (indexed, query) = (indexed.clone(), query.clone());
            async move { drop(indexed.find(&query).await.unwrap()) }
        })
    };
    print_comparison(
        "a page halfway, by bookmark",
        measure_page_rate(middle_page).await,
        "first page",
        measure_page_rate(first_page).await,
    );

    let one_field: QueryBuilder = |city| json!({"selector": {"country": city.country}});
    let two_fields: QueryBuilder = |city| json!({"selector": {"country": city.country, "timezone": city.timezone}});
    let three_fields: QueryBuilder = |city| json!({"selector": {"country": city.country, "timezone": city.timezone, "admin1": {"$ne": city.admin1}}});
    print_comparison(
        "count",
        measure_query_rate(bench, &indexed, one_field, QueryMode::Count).await,
        "no index",
        measure_query_rate(bench, &unindexed, one_field, QueryMode::Count).await,
    );
    // This B-tree is the best baseline for these counts: it covers all three fields, so it reads no document.
    build_indexes(&indexed, [Definition::btree(["country", "timezone", "admin1"])]).await;
    let bitmap_indexed = unindexed;
    build_indexes(&bitmap_indexed, ["country", "timezone", "admin1"].map(|field| Definition::new("bitmap", [field])))
        .await;
    bench.wait_until_idle().await;
    for (label, make_body) in [("bitmap count, two fields", two_fields), ("bitmap count, three fields", three_fields)] {
        print_comparison(
            label,
            measure_query_rate(bench, &bitmap_indexed, make_body, QueryMode::Count).await,
            "B-tree",
            measure_query_rate(bench, &indexed, make_body, QueryMode::Count).await,
        );
    }
}

/// Returns an operation that inserts a copy of a document under a new id.
fn make_insert_operation(bench: &BenchContext, collection: &Collection) -> impl Operation + use<> {
    let (dataset, collection) = (bench.dataset, collection.clone());
    move |sequence_number: usize| {
        let (write, collection) = (
            DocumentWrite::from_json(dataset.copy_document(sequence_number, sequence_number).0).unwrap(),
            collection.clone(),
        );
        async move { drop(collection.write(&write).await.unwrap()) }
    }
}

/// Measures deferred maintenance, unique indexes, and tail latency during an online build.
pub async fn measure_maintenance(bench: &BenchContext) {
    // In a shorter window, the p99 depends on whether the storage engine is flushing.
    const LATENCY_WINDOW: Duration = Duration::from_secs(10);
    let make_text_index =
        |maintenance| [Definition::new("text", ["name", "aliases"]).property("maintenance", maintenance)];
    let (deferred, immediate) = (
        bench.create_collection("deferred", make_text_index("deferred")).await,
        bench.create_collection("immediate", make_text_index("immediate")).await,
    );
    let sample_lines = &bench.dataset.lines[..bench.dataset.lines.len().min(20_000)];
    print_comparison(
        "import with a deferred text index",
        import_lines(&deferred, sample_lines, true).await.0,
        "immediate",
        import_lines(&immediate, sample_lines, true).await.0,
    );
    bench.wait_until_idle().await;
    let rates =
        measure_interleaved(16, make_insert_operation(bench, &deferred), make_insert_operation(bench, &immediate))
            .await;
    print_comparison("insert with it, 16 at a time", rates.0, "immediate", rates.1);
    bench.wait_until_idle().await;
    let (start, backlog) = (Instant::now(), deferred.len().await.unwrap());
    deferred.indexes().run_maintenance_until_idle().await.unwrap();
    println!("catch-up: {:.0} documents a second", backlog as f64 / start.elapsed().as_secs_f64());
    bench.wait_until_idle().await;
    let search: QueryBuilder = |city| json!({"selector": {"$text": city.name.split(|c: char| !c.is_alphanumeric()).next().map(|word| format!("\"{word}\""))}, "limit": 10});
    let (rate_without_backlog, mut backlog) = (measure_query_rate(bench, &deferred, search, QueryMode::Find).await, 0);
    for added_count in [10, 90, 900] {
        import_lines(&deferred, &bench.dataset.copy_documents(added_count, &format!("backlog{added_count}")), true)
            .await;
        backlog += added_count;
        print_comparison(
            &format!("search with a backlog of {backlog}"),
            measure_query_rate(bench, &deferred, search, QueryMode::Find).await,
            "none",
            rate_without_backlog,
        );
    }

    let loaded = bench.create_collection("served", make_standard_indexes()).await;
    let unique = bench.create_collection("unique", [Definition::btree(["name", "_id"]).unique()]).await;
    let unique_rate = measure_rate(16, make_insert_operation(bench, &unique)).await;
    let non_unique = bench.create_collection("shared", [Definition::btree(["name", "_id"])]).await;
    let non_unique_rate = measure_rate(16, make_insert_operation(bench, &non_unique)).await;
    print_comparison("insert with a unique index, 16 at a time", unique_rate, "not unique", non_unique_rate);
    import_lines(&loaded, &bench.dataset.lines, true).await;
    bench.wait_until_idle().await;
    let (dataset, collection) = (bench.dataset, loaded.clone());
    let read = move |sequence_number: usize| {
        let (query, collection) =
            (parse_query(json!({"selector": {"name": dataset.city(sequence_number % 5000).name}})), collection.clone());
        async move { drop(collection.find(&query).await.unwrap()) }
    };
    let write = make_insert_operation(bench, &loaded);
    let measure_p99_ms = async || {
        let get_p99_ms = |latencies: Vec<Duration>| latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e3;
        [
            get_p99_ms(measure_latencies(4, LATENCY_WINDOW, read.clone()).await),
            get_p99_ms(measure_latencies(4, LATENCY_WINDOW, write.clone()).await),
        ]
    };
    let idle_ms = measure_p99_ms().await;
    let index = loaded.indexes().create("more", Definition::btree(["admin1", "name"])).await.unwrap();
    let worker = tokio::spawn(bench.store.worker());
    let busy_ms = measure_p99_ms().await;
    let indexed_count = index.info().await.unwrap().build.map(|build| build.done);
    worker.abort();
    for (label, (busy_ms, idle_ms)) in ["query", "insert"].into_iter().zip(busy_ms.into_iter().zip(idle_ms)) {
        println!("p99 of a {label} during a build: {busy_ms:.3} ms, idle {idle_ms:.3} ms, {:.2}x", busy_ms / idle_ms);
    }
    println!("    documents built meanwhile: {indexed_count:?} (None if the build ended early)");
}

/// The library's part of `benches/search`. Indexes the file in `GLOSSES`, and prints queries per second for each line
/// of the file in `QUERIES`, which is a JSON array of `$text` arguments.
pub async fn measure_text_search(bench: &BenchContext) {
    let read_file = |variable| std::fs::read_to_string(std::env::var(variable).unwrap()).unwrap();
    let glosses = bench.create_collection("glosses", []).await;
    import_lines(&glosses, &read_file("GLOSSES").lines().map(|line| line.to_owned().into()).collect::<Vec<_>>(), true)
        .await;
    build_indexes(&glosses, [Definition::new("text", ["gloss"]).property("analyzer", "english")]).await;
    bench.wait_until_idle().await;
    for line in read_file("QUERIES").lines() {
        let queries: Vec<String> = serde_json::from_str(line).unwrap();
        let mut start = Instant::now();
        // The first pass warms the caches, and only the second is timed.
        for _ in 0..2 {
            start = Instant::now();
            for text_query in &queries {
                glosses.find(&parse_query(json!({"selector": {"$text": text_query}, "limit": 10}))).await.unwrap();
            }
        }
        println!("{}", queries.len() as f64 / start.elapsed().as_secs_f64());
    }
}
