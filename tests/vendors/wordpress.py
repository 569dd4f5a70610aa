from tests.support.vendor import BASIC, Vendor, epoch, iso, reply


class Mock(Vendor):
    source = """
    [sources.posts]
    kind = "wordpress"
    url = "https://blog.example.com/wp-json/wp/v2/posts"
    basic_auth_env = "BLOG_LOGIN"
    """
    env = {"BLOG_LOGIN": BASIC}

    def answer(self, request):
        query = request.url.params
        assert (query["orderby"], query["order"]) == ("id", "asc")
        since, number, size = (
            epoch(query.get("modified_after", "2000-01-01T00:00:00Z")),
            int(query.get("page", 1)),
            int(query["per_page"]),
        )
        if since <= 0 or size > 100:
            return reply({"code": "rest_invalid_param"}, 400)
        rows = sorted(row for row in self.rows(deleted="trash" in query["status"]) if int(row.time) > since)
        page, more = self.page(rows, (number - 1) * size, size)
        if rows and not page:
            return reply({"code": "rest_post_invalid_page_number"}, 400)
        link = {"Link": f'<{request.url.copy_set_param("page", number + 1)}>; rel="next"'} if more else {}
        posts = [self.post(row, place) for place, row in enumerate(page)]
        return reply(posts, headers={"X-WP-Total": str(len(rows)), **link})

    def post(self, row, place):
        return {
            "id": row.n,
            "slug": f"post-{row.n}",
            "status": "trash" if row.deleted else "publish",
            "modified_gmt": iso(row.time, zone=""),
            "content": {"rendered": f'<div class="wp-container-{place}"></div>'},
            "_links": {"predecessor-version": [{"id": row.seq}]},
        }
