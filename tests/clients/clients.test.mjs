import assert from "node:assert/strict";
import test from "node:test";

import connect from "nano";
import http from "pouchdb-adapter-http";
import PouchDB from "pouchdb-core";
import find from "pouchdb-find";

PouchDB.plugin(http).plugin(find);

const url = process.env.MANGO_URL;
const auth = { username: "admin", password: "secret" };
const numbers = Array.from({ length: 7 }, (_, n) => ({ _id: `n${n}`, n }));
const query = { selector: { n: { $gte: 2 } }, sort: [{ n: "desc" }], limit: 2 };

async function readPages(db) {
  const found = [];
  for (let page = await db.find(query); page.docs.length > 0 && found.length < 9; ) {
    found.push(page.docs.map((doc) => doc.n));
    page = await db.find({ ...query, bookmark: page.bookmark });
  }
  return found;
}

test("nano, with a session cookie", async () => {
  const nano = connect(url);
  await nano.auth("admin", "secret");
  await nano.db.create("nano");
  const db = nano.use("nano");

  const first = await db.insert({ _id: "a/b", v: 1 });
  const second = await db.insert({ _id: "a/b", _rev: first.rev, v: 2 });
  await assert.rejects(db.insert({ _id: "a/b", _rev: first.rev }), { statusCode: 409 });
  assert.equal((await db.get("a/b")).v, 2);
  await db.destroy("a/b", second.rev);
  await assert.rejects(db.get("a/b"), { statusCode: 404 });

  await db.bulk({ docs: numbers });
  assert.equal((await db.createIndex({ index: { fields: ["n"] }, name: "by_n" })).result, "created");
  assert.deepEqual(await readPages(db), [[6, 5], [4, 3], [2]]);
  const plan = await nano.request({ db: "nano", path: "_explain", method: "POST", body: query });
  assert.equal(plan.index.name, "by_n");
  assert.equal((await db.fetch({ keys: ["n3"] })).rows[0].doc.n, 3);
  await nano.db.destroy("nano");
});

test("PouchDB", async () => {
  const db = new PouchDB(`${url}/pouch`, { auth });

  const first = await db.put({ _id: "a/b", v: 1 });
  await db.put({ _id: "a/b", _rev: first.rev, v: 2 });
  await assert.rejects(db.put({ _id: "a/b", _rev: first.rev }), { status: 409 });
  const stored = await db.get("a/b");
  assert.equal(stored.v, 2);
  await db.remove(stored);
  await assert.rejects(db.get("a/b"), { status: 404 });

  await db.bulkDocs(numbers);
  assert.equal((await db.createIndex({ index: { fields: ["n"], name: "by_n" } })).result, "created");
  assert.deepEqual(await readPages(db), [[6, 5], [4, 3], [2]]);
  assert.equal((await db.explain(query)).index.name, "by_n");
  await db.deleteIndex((await db.getIndexes()).indexes[1]);
  assert.equal((await db.getIndexes()).indexes.length, 1);
  await db.destroy();
});

test("PouchDB's read options are accepted", async () => {
  const db = new PouchDB(`${url}/options`, { auth });
  const { rev } = await db.put({ _id: "a b+c" });
  const stored = await db.get("a b+c", { revs: true, revs_info: true, conflicts: true, attachments: true });
  assert.deepEqual(stored._revs_info, [{ rev, status: "available" }]);
  const listed = await db.allDocs({ keys: ["a b+c"], include_docs: true, conflicts: true, attachments: true });
  assert.equal(listed.rows[0].doc._rev, rev);
  const fetched = await db.bulkGet({ docs: [{ id: "a b+c", rev }], revs: true, latest: true, attachments: true });
  assert.equal(fetched.results[0].docs[0].ok._rev, rev);
  await db.destroy();
});

test("PouchDB does not mistake a unique violation for a conflict", async () => {
  const db = new PouchDB(`${url}/unique`, { auth });
  await db.createIndex({ index: { fields: ["email"], unique: true } });
  await db.post({ email: "a@example.com" });
  await assert.rejects(db.post({ email: "a@example.com" }), { name: "forbidden" });
  await db.destroy();
});
