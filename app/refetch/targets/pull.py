"""Messages that wait until the subscriber asks for them."""

from refetch.core.subscription.spec import DeliveryStyle, Spec
from refetch.targets.target import Target, check_http


class Pull(Target):
    def check(self, spec: Spec) -> None:
        check_http(spec, required=False)
        if spec.max_in_flight:
            raise ValueError(
                "a pull takes one message at a time, so it has no `max_in_flight`; leave it out, or clear it"
            )

    def style(self, spec: Spec) -> DeliveryStyle:
        return DeliveryStyle.of(spec, "pulled", purges=spec.tags)
