"""A shop with no cache of its own, whose replicas read prices through the caching proxy."""

import asyncio
from collections.abc import Mapping

import httpx

REPLICAS = 10
PRODUCTS_PATH = "/v1/products"
_SECONDS_BETWEEN_READS = 0.25


class Shop:
    def __init__(self, api: httpx.AsyncClient, true_prices: Mapping[str, str]) -> None:
        """`api` has the proxy as its base URL. `true_prices` serve only to tell when a change has got through."""
        self._api, self._true_prices = api, true_prices
        self.reads = 0

    def url_of(self, product: str) -> httpx.URL:
        return self._api.base_url.copy_with(path=PRODUCTS_PATH, params={"product_ids": product})

    async def read(self, product: str) -> set[str]:
        """Every replica asks for the price at once. Returns the prices that they got."""
        return set(await asyncio.gather(*(self._read_once(product) for _ in range(REPLICAS))))

    async def read_until_right(self, product: str) -> set[str]:
        while (prices := await self.read(product)) != {self._true_prices[product]}:
            await asyncio.sleep(_SECONDS_BETWEEN_READS)
        return prices

    async def keep_reading(self, product: str) -> None:
        while True:
            await self.read(product)
            await asyncio.sleep(_SECONDS_BETWEEN_READS)

    async def _read_once(self, product: str) -> str:
        reply = await self._api.get(self.url_of(product))
        price: str = reply.raise_for_status().json()["data"][0]["price"]
        self.reads += 1
        return price
