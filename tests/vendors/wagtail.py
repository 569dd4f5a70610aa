from tests.support.vendor import SECRET, Vendor, iso, reply


class Mock(Vendor):
    source = """
    [sources.blog]
    kind = "wagtail"
    url = "https://www.example.com/api/v2/pages/?type=blog.BlogPage"
    """
    deletes = "list"
    webhook_says = "poll"

    def answer(self, request):
        query = request.url.params
        if query.keys() - {"type", "fields", "order", "limit", "offset"}:
            return reply({"message": "query parameter is not an operation or a recognised field"}, 400)
        if int(query["limit"]) > 20:
            return reply({"message": "limit cannot be higher than 20"}, 400)
        assert (request.url.path, query["order"]) == ("/api/v2/pages/", "id")
        rows, _ = self.page(sorted(self.rows()), query["offset"], query["limit"])
        has_body = "type" in query and query.get("fields") == "*"
        items = [self.item(row) | ({"body": f"Revision {row.seq}"} if has_body else {}) for row in rows]
        return reply({"meta": {"total_count": len(self.rows())}, "items": items})

    def item(self, row):
        """It has no time of its last change."""
        first = next(first.time for first in self.log if first.n == row.n)
        meta = {"type": "blog.BlogPage", "slug": f"post-{row.n}", "first_published_at": iso(first, 6)}
        return {"id": row.n, "meta": meta, "title": f"Post {row.n}"}

    def webhook(self, row):
        return {}, {"X-Webhook-Secret": SECRET}
