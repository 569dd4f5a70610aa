from tests.support.vendor import TOKEN, Vendor, epoch, iso, recipe, reply


class Mock(Vendor):
    source = recipe("directus")
    env = {"DIRECTUS_TOKEN": TOKEN}
    forgets = True

    def answer(self, request):
        query = request.url.params
        assert query["sort"] == "timestamp,id"
        # The Core licence hides what is older than 30 days, with no error.
        since = max(epoch(query["filter[timestamp][_gte]"]), self.clock() - 30 * 86400)
        log = [self.activity(row) for row in self.events() if row.time >= since]
        log = [one for one in log if one["action"] in query["filter[action][_in]"].split(",")]
        return reply({"data": self.page(log, query["offset"], query["limit"])[0]})

    def activity(self, row):
        action = "delete" if row.deleted else "create" if row.created else "update"
        return {
            "id": row.seq,
            "action": action,
            "collection": "posts",
            "item": str(row.n),
            "timestamp": iso(row.time, 3),
        }
