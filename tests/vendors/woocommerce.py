import base64
import random

from tests.support.vendor import BASIC, Vendor, epoch, iso, reply, signed

EAST = 9 * 3600


class Mock(Vendor):
    """An older release, in a shop east of UTC."""

    source = """
    [sources.shop]
    kind = "woocommerce"
    url = "https://shop.example.com/wp-json/wc/v3/products"
    basic_auth_env = "SHOP_KEY"
    """
    env = {"SHOP_KEY": BASIC}
    deletes = "baseline"

    def answer(self, request):
        query = request.url.params
        assert (query["dates_are_gmt"], query["orderby"], query["order"]) == ("true", "id", "asc")
        assert int(query["per_page"]) <= 100
        assert "," not in query.get("status", "")
        after = query.get("modified_after", "2000-01-01T00:00:00Z")
        since = epoch(after) + EAST * after.endswith("Z")
        if since <= 0:
            return reply({"code": "rest_invalid_param", "data": {"status": 400}}, 400)
        number, size = int(query.get("page", 1)), int(query["per_page"])
        rows = sorted(row for row in self.rows() if int(row.time) > since)
        page, more = self.page(rows, (number - 1) * size, size)
        link = {"Link": f'<{request.url.copy_set_param("page", number + 1)}>; rel="next"'} if more else {}
        return reply([self.product(row) for row in page], headers={"X-WP-Total": str(len(rows)), **link})

    def product(self, row):
        times = {"date_modified": iso(row.time + EAST, zone=""), "date_modified_gmt": iso(row.time, zone="")}
        return {"id": row.n, "sku": "", "price": str(row.seq), "related_ids": random.sample(range(9), 5), **times}

    def webhook(self, row):
        body = {"id": row.n}
        signature = base64.b64encode(signed(body)).decode()
        return body, {"X-WC-Webhook-Topic": "product.deleted", "X-WC-Webhook-Signature": signature}
