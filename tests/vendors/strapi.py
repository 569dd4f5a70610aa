from tests.support.vendor import SECRET, TOKEN, Vendor, iso, reply


class Mock(Vendor):
    """A write publishes a document in English. Every third document is in French too, so pages end between locales."""

    source = """
    [sources.articles]
    kind = "strapi"
    url = "https://cms.example.com/api/articles"
    bearer_token_env = "STRAPI_TOKEN"
    """
    env = {"STRAPI_TOKEN": TOKEN}
    deletes = "list"
    webhook_says = "changed"
    only_english = ()  # documents whose French has been unpublished

    def answer(self, request):
        query = request.url.params
        assert (request.url.path, query["sort"], query["populate"]) == ("/api/articles", "documentId:asc,id:asc", "*")
        entries = [one for row in sorted(self.rows()) for one in self.entries(row)]
        entries = [one for one in entries if query.get("locale", "en") in ("*", one["locale"])]
        entries = [one for one in entries if one["documentId"] >= query.get("filters[documentId][$gte]", "")]
        pagination = {"start": 0, "limit": min(int(query["pagination[limit]"]), self.cap, 100)}
        if query.get("pagination[withCount]") != "false":
            pagination["total"] = 0 if query.get("locale") == "*" else len(entries)
        return reply({"data": entries[: pagination["limit"]], "meta": {"pagination": pagination}})

    def entries(self, row):
        created = next(first.time for first in self.log if first.n == row.n)
        times = {"updatedAt": iso(created, 3), "publishedAt": iso(row.time, 3)}  # publishing keeps the draft's time
        english = {"id": 2 * row.seq, "documentId": self.id(row.n), "locale": "en", "slug": f"en-{row.n}", **times}
        english["author"] = {"documentId": "ann"}
        french = english | {"id": 2 * row.seq + 1, "locale": "fr", "slug": f"fr-{row.n}", "author": None}
        return [english] if row.n % 3 or row.n in self.only_english else [english, french]

    def webhook(self, row):
        body = {"event": "entry.publish", "model": "article", "uid": "api::article.article"}
        return body | {"entry": self.entries(row)[0]}, {"X-Webhook-Secret": SECRET, "X-Strapi-Event": "entry.publish"}

    def id(self, n):
        return f"doc{n:03}"
