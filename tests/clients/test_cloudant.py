import os
import unittest

from ibm_cloud_sdk_core import ApiException
from ibmcloudant import CloudantV1, CouchDbSessionAuthenticator
from ibmcloudant.features.pagination import PagerType, Pagination

DB = "cloudant"


class Cloudant(unittest.TestCase):
    def setUp(self):
        self.client = CloudantV1(CouchDbSessionAuthenticator("admin", "secret"))
        self.client.set_service_url(os.environ["MANGO_URL"])
        self.client.put_database(DB)
        self.addCleanup(self.client.delete_database, DB)

    def test_documents(self):
        first = self.client.put_document(DB, "a/b", {"v": 1}).result["rev"]
        second = self.client.put_document(DB, "a/b", {"v": 2}, rev=first).result["rev"]
        self.assertEqual(self.client.get_document(DB, "a/b").result["v"], 2)
        self.client.delete_document(DB, "a/b", rev=second)
        with self.assertRaises(ApiException) as missing:
            self.client.get_document(DB, "a/b")
        self.assertEqual(missing.exception.status_code, 404)

    def test_queries_and_pagers(self):
        self.client.post_bulk_docs(DB, {"docs": [{"_id": f"n{n}", "n": n} for n in range(7)]})
        pager = Pagination.new_pagination(self.client, PagerType.POST_ALL_DOCS, db=DB, limit=3)
        self.assertEqual([row.id for row in pager.rows()], [f"n{n}" for n in range(7)])

        self.client.post_index(DB, {"fields": [{"n": "asc"}]}, name="by_n")
        query = {"db": DB, "selector": {"n": {"$gte": 2}}, "sort": [{"n": "desc"}], "limit": 2}
        pages = Pagination.new_pagination(self.client, PagerType.POST_FIND, **query).pages()
        self.assertEqual([[doc.n for doc in page] for page in pages], [[6, 5], [4, 3], [2]])
        self.assertEqual(self.client.post_explain(**query).result["index"]["name"], "by_n")
