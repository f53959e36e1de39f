//! Storing documents: their text, transactions, unique indexes, and the limits on input.

use mango_layer::{Collection, Definition, DocumentWrite, Error, MAX_DOCUMENT_BYTES, Query, Result};
use serde_json::{Value, json};

use crate::support::{TestDatabase, assert_clean, create_index, find_ids, overwrite_document, parse_query};

test_on_all_backends!(
    key_order_and_spelling_are_preserved,
    write_to_a_missing_collection_fails,
    transaction_reads_its_own_writes_through_every_index_type,
    aborted_transaction_leaves_no_keys,
    delete_removes_the_entries_of_every_index_type,
    one_of_several_concurrent_writers_gets_a_unique_value,
    documents_that_lack_a_unique_field_do_not_collide,
    equal_integer_and_float_collide_in_a_unique_index,
    batch_is_validated_against_its_earlier_writes,
    long_values_are_compared_exactly_through_an_index,
    long_values_are_returned_whole_from_a_projection,
    long_values_are_compared_exactly_for_uniqueness,
    largest_documents_are_stored_and_found,
    oversized_document_is_rejected_with_its_size,
    shrinking_a_document_removes_its_chunks,
    input_at_a_limit_is_accepted,
    invalid_document_is_rejected_with_the_cause,
    invalid_selector_is_rejected_with_the_cause,
    index_beyond_the_maximum_count_is_rejected,
    sort_field_may_have_a_type_suffix,
);

async fn key_order_and_spelling_are_preserved(db: TestDatabase) {
    let collection = db.collection([]).await;
    let text = "{ \"z\": 1.50, \"_id\": \"a\", \"big\": 123456789012345678901234567890,\n \"e\": 1E3, \"s\": \"\\u00e9 \", \"z\": 2.0 }";
    let rev = collection.write(&DocumentWrite::from_json(text).unwrap()).await.unwrap().rev;
    let expected =
        format!(r#"{{"_id":"a","_rev":"{rev}","z":2.0,"big":123456789012345678901234567890,"e":1E3,"s":"\u00e9 "}}"#);
    assert_eq!(collection.get_json("a").await.unwrap().unwrap(), expected);
}

async fn write_to_a_missing_collection_fails(db: TestDatabase) {
    assert!(matches!(db.store().await.collection("none").put(&json!({})).await, Err(Error::NoCollection { .. })));
}

/// Returns a collection with an index of each type, a document that is in all of them, and a selector that uses all.
async fn create_every_index_type(db: &TestDatabase) -> (Collection, Value, Value) {
    let collection = db.collection([]).await;
    create_index(&collection, "btree", Definition::btree(["n"])).await;
    create_index(&collection, "bitmap", Definition::new("bitmap", ["kind"])).await;
    create_index(&collection, "text", Definition::new("text", ["body"])).await;
    create_index(&collection, "vector", Definition::new("vector", ["v"]).property("dimension", 2)).await;
    let document = json!({"_id": "a", "n": 1, "kind": "x", "body": "Hello there", "v": [1, 2]});
    (
        collection,
        document,
        json!({"n": {"$gt": 0}, "kind": "x", "$text": "hello", "v": {"$nearest": {"vector": [1, 1]}}}),
    )
}

async fn transaction_reads_its_own_writes_through_every_index_type(db: TestDatabase) {
    let (collection, document, selector) = &create_every_index_type(&db).await;
    let store = db.store().await;
    let write_and_find = store.transact(|mut tx| async move {
        tx.put("c", document).await?;
        for (name, condition) in selector.as_object().unwrap() {
            assert_eq!(
                tx.find("c", &parse_query(json!({"selector": {name: condition}}))).await?.documents.len(),
                1,
                "{name}"
            );
        }
        Ok(())
    });
    write_and_find.await.unwrap();
    assert_eq!(find_ids(collection, json!({"selector": selector})).await, ["a"]);
}

async fn aborted_transaction_leaves_no_keys(db: TestDatabase) {
    let (_, document, _) = &create_every_index_type(&db).await;
    let store = db.store().await;
    let write_and_abort = store.transact(|mut tx| async move {
        tx.put("c", document).await?;
        Err::<(), _>(Error::caller("aborted"))
    });
    assert_eq!(write_and_abort.await.unwrap_err().to_string(), "aborted");
    for subspace in [0, 3, 4] {
        assert_eq!(db.read_subspace(subspace).await, []);
    }
}

async fn delete_removes_the_entries_of_every_index_type(db: TestDatabase) {
    let (collection, document, _) = create_every_index_type(&db).await;
    let written = collection.put(&document).await.unwrap();
    collection.delete("a", &written.rev).await.unwrap();
    assert_eq!((db.read_subspace(3).await, db.read_subspace(4).await), (vec![], vec![]));
}

async fn create_unique_index(db: &TestDatabase) -> Collection {
    let collection = db.collection([]).await;
    create_index(&collection, "email", Definition::btree(["email", "site"]).unique()).await;
    collection
}

async fn one_of_several_concurrent_writers_gets_a_unique_value(db: TestDatabase) {
    let collection = create_unique_index(&db).await;
    for round in 0..10 {
        let spawn_writer = |writer| {
            let (collection, document) =
                (collection.clone(), json!({"_id": format!("{round}-{writer}"), "email": round, "site": 1}));
            tokio::spawn(async move { collection.put(&document).await })
        };
        let outcomes = futures::future::try_join_all((0..8).map(spawn_writer)).await.unwrap();
        let is_violation =
            |outcome: &&Result<_>| matches!(outcome, Err(Error::UniqueViolation { index, .. }) if index == "email");
        assert_eq!((outcomes.iter().flatten().count(), outcomes.iter().filter(is_violation).count()), (1, 7));
    }
    assert_clean(&collection).await;
}

async fn documents_that_lack_a_unique_field_do_not_collide(db: TestDatabase) {
    let collection = create_unique_index(&db).await;
    for document in [json!({"email": 1}), json!({"email": 1}), json!({"site": 1}), json!({"site": 1})] {
        collection.put(&document).await.unwrap();
    }
    assert_clean(&collection).await;
}

async fn equal_integer_and_float_collide_in_a_unique_index(db: TestDatabase) {
    let collection = create_unique_index(&db).await;
    collection.put(&json!({"email": 1, "site": 1})).await.unwrap();
    assert!(matches!(collection.put(&json!({"email": 1.0, "site": 1})).await, Err(Error::UniqueViolation { .. })));
}

async fn batch_is_validated_against_its_earlier_writes(db: TestDatabase) {
    let collection = db.collection([]).await;
    create_index(&collection, "tags", Definition::btree(["tags.[]"]).unique()).await;
    let old = collection.put(&json!({"_id": "old", "tags": ["freed"]})).await.unwrap();
    let batch = [
        json!({"_id": "a", "tags": ["x", "x"]}),
        json!({"_id": "b", "tags": ["y", "x"]}),
        json!({"_id": "c", "tags": ["y"]}),
        json!({"_id": "a", "tags": ["z"]}),
        json!({"_id": "old", "_rev": old.rev, "tags": []}),
        json!({"_id": "d", "tags": ["freed"]}),
    ];
    let outcomes =
        collection.write_many(batch.map(|document| DocumentWrite::new(&document).unwrap()).into()).await.unwrap();
    assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true, false, true, true]);
    assert_clean(&collection).await;
}

fn make_long_string(suffix: &str) -> String {
    "é".repeat(100_000) + suffix
}

/// The order of the ids is the reverse of the order of the values, which differ only after the indexed prefix.
async fn index_long_strings(db: &TestDatabase) -> Collection {
    let documents =
        [("1", "c"), ("2", "b"), ("3", "a")].map(|(id, suffix)| json!({"_id": id, "s": make_long_string(suffix)}));
    let collection = db.collection(documents).await;
    create_index(&collection, "s", Definition::btree(["s"]).unique()).await;
    collection
}

async fn long_values_are_compared_exactly_through_an_index(db: TestDatabase) {
    let collection = index_long_strings(&db).await;
    assert_eq!(
        find_ids(&collection, json!({"selector": {"s": make_long_string("b")}, "allow_fallback": false})).await,
        ["2"]
    );
    assert_eq!(
        find_ids(&collection, json!({"selector": {"s": {"$gt": make_long_string("a")}}, "sort": ["s"]})).await,
        ["2", "1"]
    );
}

async fn long_values_are_returned_whole_from_a_projection(db: TestDatabase) {
    let projection = parse_query(json!({"selector": {"s": {"$lt": make_long_string("b")}}, "fields": ["s"]}));
    let found = index_long_strings(&db).await.find(&projection).await.unwrap();
    assert_eq!(found.parse::<Value>().unwrap(), [json!({"s": make_long_string("a")})]);
}

async fn long_values_are_compared_exactly_for_uniqueness(db: TestDatabase) {
    let collection = index_long_strings(&db).await;
    assert!(matches!(collection.put(&json!({"s": make_long_string("a")})).await, Err(Error::UniqueViolation { .. })));
    collection.put(&json!({"s": make_long_string("A")})).await.unwrap();
    assert_clean(&collection).await;
}

fn make_padded_document(id: &str, padding_bytes: usize) -> Value {
    json!({"_id": id, "n": 1, "padding": "x".repeat(padding_bytes)})
}

/// The padding at which [`make_padded_document`] has exactly the maximum size.
const MAX_PADDING_BYTES: usize = MAX_DOCUMENT_BYTES - r#","n":1,"padding":"""#.len();

async fn largest_documents_are_stored_and_found(db: TestDatabase) {
    let collection = db.collection([]).await;
    create_index(&collection, "n", Definition::btree(["n"])).await;
    crate::support::load_documents(&collection, ["a", "b", "c"].map(|id| make_padded_document(id, MAX_PADDING_BYTES)))
        .await;
    for selector in [json!({"n": 1}), json!({})] {
        let found = collection.find(&parse_query(json!({"selector": selector}))).await.unwrap();
        assert_eq!(found.documents.iter().filter(|document| document.json().len() > MAX_DOCUMENT_BYTES).count(), 3);
    }
}

async fn oversized_document_is_rejected_with_its_size(db: TestDatabase) {
    let error = db.collection([]).await.put(&make_padded_document("d", MAX_PADDING_BYTES + 1)).await.unwrap_err();
    assert_eq!(error.to_string(), r#"document "d" exceeds the limit of 8388608 bytes: it has 8388609"#);
}

async fn shrinking_a_document_removes_its_chunks(db: TestDatabase) {
    let collection = db.collection([make_padded_document("a", MAX_PADDING_BYTES)]).await;
    create_index(&collection, "n", Definition::btree(["n"])).await;
    overwrite_document(&collection, make_padded_document("a", 10)).await.unwrap();
    assert_eq!(db.read_subspace((0, 1)).await, []);
    assert_clean(&collection).await;
}

fn make_nested_object(depth: usize) -> String {
    format!(r#"{}1{}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

fn make_list(len: usize) -> Value {
    (0..len).collect()
}

async fn create_array_index(db: &TestDatabase) -> Collection {
    let collection = db.collection([json!({"_id": "a", "s": "a".repeat(40)})]).await;
    create_index(&collection, "tags", Definition::btree(["tags.[]"])).await;
    collection
}

async fn put_json(collection: &Collection, json: impl ToString) -> Result<()> {
    collection.write(&DocumentWrite::from_json(json.to_string())?).await.map(drop)
}

async fn find_json(collection: &Collection, selector: impl std::fmt::Display) -> Result<()> {
    collection.find(&Query::parse(format!(r#"{{"selector":{selector}}}"#))?).await.map(drop)
}

async fn input_at_a_limit_is_accepted(db: TestDatabase) {
    let collection = &create_array_index(&db).await;
    put_json(collection, make_nested_object(100)).await.unwrap();
    put_json(collection, json!({"_id": "x".repeat(2000), "tags": make_list(100)})).await.unwrap();
    put_json(collection, json!({"tags": make_list(10_000)})).await.unwrap();
    find_json(collection, make_nested_object(99)).await.unwrap();
    find_json(collection, json!({"tags": {"$in": make_list(10_000)}})).await.unwrap();
    collection.find(&parse_query(json!({"selector": {}, "limit": u64::MAX, "skip": u64::MAX}))).await.unwrap();
    assert_eq!(collection.len().await.unwrap(), 4);
}

async fn invalid_document_is_rejected_with_the_cause(db: TestDatabase) {
    let collection = &create_array_index(&db).await;
    for (json, expected) in [
        (make_nested_object(101), "100 levels"),
        (make_nested_object(1_000_000), "100 levels"),
        (json!({"_id": "x".repeat(2001)}).to_string(), "2000 bytes"),
        (json!({"_id": "a\0b"}).to_string(), "zero byte"),
        (r#"{"a":"\ud800"}"#.into(), "surrogate"),
        ("{\n\"a\": }".into(), "line 2 column 6"),
        (
            json!({"_id": "x".repeat(2000), "tags": make_list(10_000)}).to_string(),
            r#"index "tags" cannot store document"#,
        ),
        (
            json!({"_id": "many", "tags": make_list(10_001)}).to_string(),
            r#"index "tags" cannot store document "many": tags exceeds the limit of 10000"#,
        ),
    ] {
        let message = put_json(collection, json).await.expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(collection.len().await.unwrap(), 1);
}

async fn invalid_selector_is_rejected_with_the_cause(db: TestDatabase) {
    let collection = &create_array_index(&db).await;
    for (selector, expected) in [
        (make_nested_object(1_000_000), "100 levels"),
        (json!({"a": {"$in": make_list(10_001)}}).to_string(), "10000 values"),
        (json!({"a": "x".repeat(1 << 20)}).to_string(), "1048576 bytes"),
        (json!({"$or": vec![json!({"a": {"$regex": "a"}}); 101]}).to_string(), "100 regular expressions"),
        (json!({"s": {"$regex": r"^((a*)*)\2\d"}}).to_string(), "400000000 steps"),
        (json!({"s": {"$regex": "((a{1000}){1000}){1000}"}}).to_string(), "$regex"),
        (json!({"a": {"$near": 1, "$frob": 1}}).to_string(), "$near"),
    ] {
        let message = find_json(collection, selector).await.expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

async fn index_beyond_the_maximum_count_is_rejected(db: TestDatabase) {
    let collection = db.collection([]).await;
    for number in 0..64 {
        create_index(&collection, &format!("i{number}"), Definition::btree(["n"])).await;
    }
    let error = collection.indexes().create("more", Definition::btree(["n"])).await.unwrap_err();
    assert!(error.to_string().contains("64 indexes"), "{error}");
}

async fn sort_field_may_have_a_type_suffix(db: TestDatabase) {
    let documents = [json!({"_id": "a", "n": 2, "n:number": 1}), json!({"_id": "b", "n": 1, "n:number": 2})];
    let collection = &db.collection(documents).await;
    for definition in [Definition::btree(["n"]), Definition::new("text", ["n"])] {
        create_index(collection, &definition.kind.clone(), definition).await;
        assert_eq!(find_ids(collection, json!({"selector": {}, "sort": ["n:number"]})).await, ["b", "a"]);
        assert_eq!(
            find_ids(collection, json!({"selector": {"n:number": {"$gt": 0}}, "sort": ["n:number"]})).await,
            ["a", "b"]
        );
    }
}
