import base64

from tests.support.vendor import TOKEN, Vendor, body_of, iso, reply, signed


class Mock(Vendor):
    """It doesn't run GROQ, but looks for the parts of the query that it needs. Each document also has a draft."""

    source = """
    [sources.content]
    kind = "sanity"
    url = "https://abc123.api.sanity.io/v2025-02-19/data/query/production"
    bearer_token_env = "SANITY_TOKEN"
    """
    env = {"SANITY_TOKEN": TOKEN}
    deletes = "list"

    def answer(self, request):
        body = body_of(request)
        query, after, limit = body["query"], body["params"]["after"], min(body["params"]["limit"], self.cap)
        assert all(part in query for part in ("_id > $after", "order(_id) [0...$limit]", "_rev", '"limit": $limit'))
        documents = [self.document(row) | {"slug": f"post-{row.n}"} for row in self.rows()]
        if '!(_id in path("drafts.**"))' not in query:
            documents += [one | {"_id": f"drafts.{one['_id']}"} for one in documents]
        documents = sorted((one for one in documents if one["_id"] > after), key=lambda one: one["_id"])
        return reply({"query": query, "result": {"documents": documents[:limit], "limit": limit}, "ms": 3})

    def document(self, row):
        """`_updatedAt` has whole seconds."""
        return {"_id": self.id(row.n), "_type": "post", "_rev": f"rev{row.seq}", "_updatedAt": iso(row.time)}

    def webhook(self, row):
        body, time = self.document(row) | {"slug": {"current": f"post-{row.n}"}}, int(self.clock() * 1000)
        signature = base64.urlsafe_b64encode(signed(body, f"{time}.")).decode().rstrip("=")
        return body, {"Sanity-Webhook-Signature": f"t={time},v1={signature}", "Sanity-Operation": "delete"}

    def id(self, n):
        return f"post-{n}"
