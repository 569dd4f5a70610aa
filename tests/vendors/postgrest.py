from tests.support.vendor import SECRET, TOKEN, Vendor, epoch, iso, reply

MAX_ROWS = 3  # `db-max-rows`, which no reply mentions


class Mock(Vendor):
    source = """
    [sources.products]
    kind = "postgrest"
    url = "https://project.supabase.co/rest/v1/products"
    headers_env = { apikey = "SUPABASE_KEY" }
    id_column = "sku"
    """
    env = {"SUPABASE_KEY": TOKEN}
    deletes = "baseline"

    def answer(self, request):
        query = request.url.params
        assert request.headers["apikey"] == TOKEN
        assert set(query) - {"updated_at"} == {"order", "limit", "offset"}, "any other would be taken for a column"
        assert query["order"] == "updated_at.asc,sku.asc"
        since = epoch(query.get("updated_at", "2000-01-01T00:00:00Z").removeprefix("gte."))
        rows = sorted((row for row in self.rows() if row.time >= since), key=lambda row: (row.time, row.n))
        start = int(query["offset"])
        page, _ = self.page(rows, start, min(int(query["limit"]), MAX_ROWS))
        span = f"{start}-{start + len(page) - 1}" if page else "*"
        return reply([self.record(row) for row in page], headers={"Content-Range": f"{span}/*"})

    def record(self, row):
        return {"sku": row.n, "stock": row.seq, "updated_at": iso(row.time, 6, "+00:00")}

    def webhook(self, row):
        body = {"type": "DELETE", "table": "products", "record": None, "old_record": self.record(row)}
        return body, {"X-Webhook-Secret": SECRET}
