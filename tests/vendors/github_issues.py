from tests.support.vendor import TOKEN, Vendor, epoch, iso, reply, signed


class Mock(Vendor):
    source = """
    [sources.issues]
    kind = "github-issues"
    url = "https://api.github.com/repos/acme/shop/issues"
    bearer_token_env = "GITHUB_TOKEN"
    """
    env = {"GITHUB_TOKEN": TOKEN}
    deletes = "baseline"

    def answer(self, request):
        query = request.url.params
        assert request.headers["Authorization"] == f"Bearer {TOKEN}"
        assert (query["sort"], query["direction"]) == ("updated", "asc")
        since, number, size = (
            epoch(query.get("since", "2000-01-01T00:00:00Z")),
            int(query["page"]),
            min(int(query["per_page"]), 100),
        )
        issues = [self.issue(row) for row in self.rows() if int(row.time) >= since >= 8 * 3600]
        issues = [issue for issue in issues if query.get("state", "open") in ("all", issue["state"])]
        page, more = self.page(issues, (number - 1) * size, size)
        link = request.url.copy_merge_params({"page": number + 1, "after": self.cursor(more)})
        return reply(page, headers={"Link": f'<{link}>; rel="next"'} if more else {})

    def issue(self, row):
        state = "open" if row.created else "closed"
        return {
            "id": 900 + row.n,
            "number": row.n,
            "title": f"Edit {row.seq}",
            "state": state,
            "updated_at": iso(row.time),
        }

    def throttle(self, request):
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(self.clock()) + 31)}
        return reply({"message": "API rate limit exceeded"}, 403, headers)

    def webhook(self, row):
        body = {"action": "deleted", "issue": self.issue(row)}
        return body, {"X-GitHub-Event": "issues", "X-Hub-Signature-256": f"sha256={signed(body).hex()}"}
