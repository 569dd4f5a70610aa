from tests.support.vendor import TOKEN, Vendor, epoch, iso, reply

# A recipe from earlier docs. The preset has taken its place, and configs that have it must keep working.
SOURCE = """
[sources.strapi]
kind = "timestamp"
url = "https://cms.example.com/api/articles"
bearer_token_env = "STRAPI_TOKEN"
resource_type = "article"
cursor_param = "pagination[page]"
limit_param = "pagination[pageSize]"
page_size = 100

[sources.strapi.params]
"filters[$or][0][updatedAt][$gte]" = "{time}"
"filters[$or][1][publishedAt][$gte]" = "{time}"
"sort[0]" = "documentId:asc"
"sort[1]" = "id:asc"
locale = "*"    # with none, only the default locale is listed

[sources.strapi.fields]
id = "join(':', [documentId, locale][?@])"
key = "documentId"
updated_at = "max([updatedAt, publishedAt][?@])"
next_cursor = "plus(meta.pagination.page, `1`)"
has_more = "meta.pagination.page < meta.pagination.pageCount"
"""
TIMES = ("updatedAt", "publishedAt")


class Mock(Vendor):
    """A write publishes one locale of a document. Resources 2 and 3 are two locales of one, as are 4 and 5."""

    source = SOURCE
    env = {"STRAPI_TOKEN": TOKEN}
    deletes = "baseline"
    saved = {}  # when a resource's draft was saved, if long before it was published. Publishing copies that time
    published = {}  # when a resource was published, if its last write was another locale's edit of a shared field

    def answer(self, request):
        query = request.url.params
        since = {name: epoch(text) for key, text in query.items() for name in TIMES if f"[{name}][$gte]" in key}
        assert len(since) == 1 or all(key.startswith("filters[$or]") for key in query if key.startswith("filters"))
        entries = [one for one in map(self.entry, self.rows()) if query.get("locale", "en") in ("*", one["locale"])]
        entries = [one for one in entries if any(epoch(one[name]) >= time for name, time in since.items())]
        entries.sort(key=lambda one: [one[query[key].removesuffix(":asc")] for key in ("sort[0]", "sort[1]")])
        number, size = int(query.get("pagination[page]", 1)), min(int(query["pagination[pageSize]"]), 100)
        page, _ = self.page(entries, (number - 1) * size, size)
        pagination = {"page": number, "pageSize": size, "pageCount": -(-len(entries) // size), "total": len(entries)}
        return reply({"data": page, "meta": {"pagination": pagination}})

    def entry(self, row):
        document, locale = self.id(row.n).split(":")
        return {
            "id": row.seq,  # publishing makes a new row
            "documentId": document,
            "locale": locale,
            "updatedAt": iso(self.saved.get(row.n, row.time), 3),
            "publishedAt": iso(self.published.get(row.n, row.time), 3),
        }

    def id(self, n):
        return f"doc{n // 2}:{'en' if n % 2 else 'fr'}"
