"""What this package raises, apart from `TypeError` and `ValueError` for bad arguments."""


class RefetchError(Exception):
    pass


class SubscriptionError(RefetchError):
    """The URL, the subscription's id or the token is wrong, so waiting won't help."""


class NotCoveredError(RefetchError):
    """The subscription would not announce a change to this, so it can't be cached."""


class CycleError(RefetchError):
    """A load needs its own value, directly or through other loads."""


class VerificationError(RefetchError):
    """The request is not a recent callback signed with this secret. Answer 401."""
