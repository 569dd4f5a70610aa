"""One replica's limits on its connections and temporary files, each sized from the budget of descriptors."""

import asyncio

from refetch.core.status.shortage import Pool, Shortage
from refetch.net.descriptors import DescriptorBudget
from refetch.net.incoming import IncomingConnections
from refetch.net.slots import Slots

_NOTICEABLE_WAIT_SECONDS = 1.0


class Pools:
    def __init__(self, open_files: int) -> None:
        self.budget = budget = DescriptorBudget.of(open_files)
        self.callbacks = Slots(budget.callbacks)
        # A request may have a second socket open, to a token endpoint or to another of the upstream's addresses.
        self.upstreams = Slots(budget.upstreams // 2)
        self.incoming = IncomingConnections(budget.incoming)
        self.imports = asyncio.Semaphore(budget.imports)

    def shortages(self) -> list[Shortage]:
        outgoing: dict[Pool, Slots] = {"callbacks": self.callbacks, "upstreams": self.upstreams}
        found = [
            Shortage(pool, self.budget.limit, slots.waiting, round(seconds, 1))
            for pool, slots in outgoing.items()
            if (seconds := slots.longest_wait()) >= _NOTICEABLE_WAIT_SECONDS
        ]
        if refused := self.incoming.refused_lately:
            found.append(Shortage("incoming", self.budget.limit, refused))
        return found
