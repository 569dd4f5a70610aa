"""Server-sent events, for any number of readers that each hold their own position."""

from refetch.core.subscription.spec import DeliveryStyle, Spec
from refetch.targets.target import Target


class Stream(Target):
    def check(self, spec: Spec) -> None:
        for field in "url", "headers", "redis", "baselines", "max_per_second", "max_in_flight":
            if getattr(spec, field):
                raise ValueError(f"a stream has no use for `{field}`; leave it out, or clear it")

    def style(self, spec: Spec) -> DeliveryStyle:
        return DeliveryStyle.of(spec, "streamed", purges=True, tags=True)
