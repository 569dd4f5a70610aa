"""What happens at the simulated upstream: a drinks catalogue, bursts of edits, and faults on a schedule."""

import asyncio
import itertools
import random
import uuid
from collections.abc import Callable

from starlette.requests import Request

from refetch.demo.nektir import Nektir
from refetch.demo.subscriber import Subscriber

_MAKERS = ("Alder Creek", "Bonneville", "Canyon Rim", "Old Juniper", "Red Butte", "Saltgrass", "Timber Fork", "Wasatch")
_DRINKS = ("Bourbon", "Cabernet", "Cider", "Dry Gin", "Pinot Noir", "Riesling", "Rum", "Rye", "Stout", "Vodka")
_SIZES = (375, 750, 1000, 1750)
_TOWNS = ("Cedar City", "Heber", "Layton", "Logan", "Moab", "Ogden", "Park City", "Price", "Provo", "Sandy")
_PRICES = [f"{dollars}.99" for dollars in range(10, 71)]
_BEST_SELLERS = 30
_ROUND_SECONDS = 45


class Scenario:
    """Fills the simulated upstream with products, edits them, and injects faults."""

    def __init__(self, flaky: Subscriber, tell: Callable[[str], object]) -> None:
        self.nektir = Nektir()
        self._flaky, self._tell, self._random = flaky, tell, random.Random(0)
        self.stores = {self._uuid(): town for town in _TOWNS}
        self.products = {
            self._uuid(): f"{maker} {drink} {size} ml"
            for maker, drink, size in itertools.product(_MAKERS, _DRINKS, _SIZES)
        }
        self.prices: dict[str, str] = {}
        for store, town in self.stores.items():
            self.nektir.put_store(store, town=town, silent=True)
        for product, sku in zip(
            self.products, self._random.sample(range(1000, 99_999), len(self.products)), strict=True
        ):
            self.nektir.put_product(product, f"{sku:06d}", silent=True)
            self.reprice(product, silent=True)
            self._count_stock(product, silent=True)

    def reprice(self, product: str, silent: bool = False) -> None:
        others = [price for price in _PRICES if price != self.prices.get(product)]
        price = self.prices[product] = self._random.choice(others)
        self.nektir.put_product(product, name=self.products[product], price=price, silent=silent)

    async def edit(self) -> None:
        """Most edits fall on a few products, as sales do."""
        everything = list(self.products)
        while True:
            for product in self._random.choices(everything[:_BEST_SELLERS], k=self._random.randint(30, 150)):
                self._count_stock(product)
            for product in self._random.sample(everything, self._random.randint(0, 5)):
                self.reprice(product)
            await asyncio.sleep(self._random.uniform(0.6, 1.4))

    async def inject_faults(self) -> None:
        script: list[tuple[float, str, Callable[[], object]]] = [
            (2, "The upstream expires a cursor, halfway through a window.", self._expire_next_cursor),
            (2, "The flaky subscriber goes down.", lambda: setattr(self._flaky, "down", True)),
            (3, "The flaky subscriber comes back.", lambda: setattr(self._flaky, "down", False)),
            (2, "The upstream answers 503, and asks for a pause.", self._fail_next_poll),
            (4, "The upstream loses its history, so the checkpoint expires.", self.nektir.expire_checkpoints),
        ]
        while True:
            for delay, what, cause in script:
                await asyncio.sleep(delay)
                self._tell(what)
                cause()
            await asyncio.sleep(_ROUND_SECONDS - sum(delay for delay, _, _ in script))

    def _expire_next_cursor(self) -> None:
        async def expire(request: Request) -> None:
            if "cursor" in request.query_params:
                self.nektir.hook = None
                self.nektir.expire_cursors()

        self.nektir.hook = expire

    def _fail_next_poll(self) -> None:
        """The proxy sends requests too, and this failure is meant for the relay."""

        async def fail(request: Request) -> None:
            if request.url.path.endswith("/sync"):
                self.nektir.hook = None
                self.nektir.fail_next(1, retry_after=1)

        self.nektir.hook = fail

    def _count_stock(self, product: str, silent: bool = False) -> None:
        for store in self.stores:
            self.nektir.put_inventory(product, store, quantity=self._random.randint(0, 120), silent=silent)

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))
