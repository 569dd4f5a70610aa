from tests.support.vendor import SECRET, TOKEN, Vendor, iso, reply


class Mock(Vendor):
    """A write edits an item's translation, which is a row of another collection. So no time of the item moves."""

    source = """
    [sources.posts]
    kind = "directus"
    url = "https://cms.example.com/items/posts"
    bearer_token_env = "DIRECTUS_TOKEN"
    """
    env = {"DIRECTUS_TOKEN": TOKEN}
    deletes = "list"

    def answer(self, request):
        query = request.url.params
        assert (request.url.path, query["sort"]) == ("/items/posts", "id")
        rows, _ = self.page(sorted(self.rows()), query["offset"], query["limit"])
        meta = {"meta": {"filter_count": len(self.rows())}} if query.get("meta") == "filter_count" else {}
        return reply(meta | {"data": [self.item(row, query.get("fields") == "*.*") for row in rows]})

    def item(self, row, is_deep):
        created = next(first.time for first in self.log if first.n == row.n)
        user = {"id": "editor", "last_access": iso(self.clock(), 3), "last_page": f"/content/posts/{len(self.log)}"}
        return {
            "id": row.n,
            "date_created": iso(created, 3),
            "date_updated": None,
            "user_created": user if is_deep else user["id"],
            "translations": [{"id": row.n, "body": f"Revision {row.seq}"} if is_deep else row.n],
        }

    def webhook(self, row):
        keys = [str(row.n)]
        body = {"event": "posts.items.delete", "collection": "posts", "keys": keys, "payload": keys}
        return body, {"X-Webhook-Secret": SECRET}
