from tests.support.vendor import SECRET, TOKEN, Vendor, epoch, iso, reply


class Mock(Vendor):
    source = """
    [sources.issues]
    kind = "gitlab-issues"
    url = "https://gitlab.com/api/v4/projects/acme%2Fshop/issues"
    bearer_token_env = "GITLAB_TOKEN"
    """
    env = {"GITLAB_TOKEN": TOKEN}
    deletes = "baseline"
    webhook_says = "changed"

    def answer(self, request):
        query = request.url.params
        assert request.url.raw_path.startswith(b"/api/v4/projects/acme%2Fshop/issues?")
        assert (query["order_by"], query["sort"]) == ("updated_at", "asc")
        number, size = int(query["page"]), min(int(query["per_page"]), 100)
        rows = [row for row in self.rows() if row.time >= epoch(query.get("updated_after", "2000-01-01T00:00:00Z"))]
        page, more = self.page(rows, (number - 1) * size, size)
        links = {"first": 1, **({"next": number + 1} if more else {})}
        link = ", ".join(f'<{request.url.copy_set_param("page", to)}>; rel="{name}"' for name, to in links.items())
        issues = [{"id": 900 + row.n, "iid": row.n, "updated_at": iso(row.time, 3)} for row in page]
        return reply(issues, headers={"Link": link, "X-Total": str(len(rows))})

    def webhook(self, row):
        body = {"object_kind": "issue", "object_attributes": {"id": 900 + row.n, "iid": row.n, "action": "update"}}
        return body, {"X-Gitlab-Event": "Issue Hook", "X-Gitlab-Token": SECRET}
