from tests.support.vendor import Vendor, reply


class Mock(Vendor):
    source = """
    [sources.notes]
    kind = "kinto"
    url = "https://kinto.example.com/v1/buckets/main/collections/notes/records"
    """

    def answer(self, request):
        query = request.url.params
        assert query["_sort"] == "last_modified"
        after = self.opened(query["_token"]) if "_token" in query else int(query.get("_since", 0))
        if after is None:
            return reply({"code": 400, "errno": 107, "error": "Invalid parameters"}, 400)
        records = [self.record(row) for row in self.rows(deleted=True)]
        page, more = self.page([one for one in records if one["last_modified"] > after], 0, query["_limit"])
        link = more and request.url.copy_set_param("_token", self.cursor(page[-1]["last_modified"]))
        return reply({"data": page}, headers={"Next-Page": str(link)} if link else {})

    def record(self, row):
        time = 0
        for write in self.log[: row.seq]:  # no two times are equal
            time = max(time + 1, int(write.time * 1000))
        rest = {"deleted": True} if row.deleted else {"text": f"Edit {row.seq}"}
        return {"id": self.id(row.n), "last_modified": time, **rest}
