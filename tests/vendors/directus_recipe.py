from tests.support.vendor import TOKEN, Vendor, epoch, iso, reply

# A recipe from earlier docs. The preset has taken its place, and configs that have it must keep working.
SOURCE = """
[sources.directus-posts]
kind = "timestamp"
url = "https://cms.example.com/items/posts"
bearer_token_env = "DIRECTUS_TOKEN"
resource_type = "post"
refetch_url = "{url}/{id}"
cursor_param = "filter[id][_gt]"
stable_cursors = true

[sources.directus-posts.params]
"filter[_or][0][date_updated][_gte]" = "{time}"
"filter[_or][1][date_created][_gte]" = "{time}"
sort = "id"

[sources.directus-posts.fields]
updated_at = "date_updated || date_created"
next_cursor = "data[-1].id"
has_more = "length(data) > `0`"    # the server may cap a page's size
"""
TIMES = ("date_created", "date_updated")


class Mock(Vendor):
    source = SOURCE
    env = {"DIRECTUS_TOKEN": TOKEN}
    deletes = "baseline"

    def answer(self, request):
        query = request.url.params
        assert (request.url.path, query["sort"]) == ("/items/posts", "id")
        since = {name: epoch(text) for key, text in query.items() for name in TIMES if f"[{name}][_gte]" in key}
        assert len(since) == 1 or all(key.startswith("filter[_or]") for key in query if "_gte" in key)
        items = [self.item(row) for row in sorted(self.rows()) if row.n > int(query.get("filter[id][_gt]", 0))]
        items = [one for one in items if any(one[name] and epoch(one[name]) >= time for name, time in since.items())]
        return reply({"data": self.page(items, 0, query["limit"])[0]})

    def item(self, row):
        """Only an update sets `date_updated`."""
        created = next(first.time for first in self.log if first.n == row.n)
        return {"id": row.n, "date_created": iso(created, 3), "date_updated": None if row.created else iso(row.time, 3)}
