import hmac
import json
from datetime import UTC, datetime

import httpx

from tests.support.vendor import SECRET, TOKEN, Vendor, iso, reply


class Mock(Vendor):
    source = """
    [sources.stories]
    kind = "storyblok"
    url = "https://api.storyblok.com/v2/cdn/stories"
    params_env.token = "STORYBLOK_TOKEN"
    """
    env = {"STORYBLOK_TOKEN": TOKEN}
    deletes = "baseline"

    async def handle(self, request):
        """A request with no `cv` is sent on to the newest. The two count as one, for a test that disturbs a read."""
        if "cv" not in request.url.params:
            return httpx.Response(301, headers={"Location": str(request.url.copy_add_param("cv", len(self.log)))})
        return await super().handle(request)

    def answer(self, request):
        """The CDN answers as the space was at that `cv`."""
        query = request.url.params
        assert (query.get_list("token"), query["sort_by"]) == ([TOKEN], "published_at:asc")
        after = query.get("published_at_gt", "2000-01-01 00:00")
        since = datetime.strptime(after, "%Y-%m-%d %H:%M").replace(tzinfo=UTC).timestamp()
        last = {row.n: row for row in self.log[: int(query["cv"])]}
        rows = sorted((row for row in last.values() if not row.deleted and row.time > since), key=lambda row: row.seq)
        size = min(int(query["per_page"]), self.cap, 100)
        page, _ = self.page(rows, (int(query.get("page", 1)) - 1) * size, size)
        body = {"stories": [self.story(row) for row in page], "cv": int(query["cv"]), "rels": [], "links": []}
        return reply(body, headers={"Total": str(len(rows)), "Per-Page": str(size)})

    def story(self, row):
        return {"id": row.n, "full_slug": f"blog/{row.n}", "published_at": iso(row.time, 3), "content": {"n": row.seq}}

    def webhook(self, row):
        body = {"action": "unpublished", "space_id": 1, "story_id": row.n, "full_slug": f"blog/{row.n}"}
        return body, {"Webhook-Signature": hmac.digest(SECRET.encode(), json.dumps(body).encode(), "sha1").hex()}
