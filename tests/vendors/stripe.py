from uuid import uuid4

from tests.support.vendor import TOKEN, Vendor, reply, signed


class Mock(Vendor):
    source = """
    [sources.billing]
    kind = "stripe"
    url = "https://api.stripe.com"
    bearer_token_env = "STRIPE_KEY"
    """
    env = {"STRIPE_KEY": TOKEN}
    forgets = True

    def answer(self, request):
        if request.url.path.startswith("/v1/customers/"):
            return self.customer(request.url.path.rpartition("/")[2])
        query = request.url.params
        assert request.url.path == "/v1/events"
        assert set(query) <= {"created[gte]", "limit", "starting_after"}
        assert int(query["limit"]) <= 100
        before = int(query.get("starting_after", f"evt_{10**9}").removeprefix("evt_"))
        if before <= self.forgotten:
            return reply({"error": {"type": "invalid_request_error", "code": "resource_missing"}}, 400)
        rows = [row for row in reversed(self.events()) if row.time >= int(query["created[gte]"]) and row.seq < before]
        page, more = self.page(rows, 0, query["limit"])
        events = [self.event(row) for row in page]
        return reply({"object": "list", "url": "/v1/events", "data": events, "has_more": more is not None})

    def customer(self, id):
        [row] = [row for row in self.rows() if self.id(row.n) == id]
        customer = {"id": id, "object": "customer", "name": f"Version {row.seq}"}
        return reply(customer, headers={"Cache-Control": "no-cache, no-store", "Request-Id": f"req_{uuid4().hex}"})

    def event(self, row):
        return {
            "id": f"evt_{row.seq}",
            "object": "event",
            "type": f"customer.{'deleted' if row.deleted else 'created' if row.created else 'updated'}",
            "created": int(row.time),
            "livemode": False,
            "pending_webhooks": int(self.clock() < row.time + 2),
            "data": {"object": {"id": self.id(row.n), "object": "customer"}},
        }

    def id(self, n):
        return f"cus_{n}"

    def throttle(self, request):
        return reply({"error": {"type": "invalid_request_error", "code": "rate_limit"}}, 429)

    def webhook(self, row):
        body, now = self.event(row), int(self.clock())
        return body, {"Stripe-Signature": f"t={now},v1={signed(body, f'{now}.').hex()}"}
