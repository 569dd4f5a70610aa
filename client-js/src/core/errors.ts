/** The base of this package's errors. A bad argument gives a `TypeError` or a `RangeError` instead. */
export class RefetchError extends Error {
  override name = "RefetchError";
}

/** The relay has refused the subscription's id or token, so waiting won't help. */
export class SubscriptionError extends RefetchError {
  override name = "SubscriptionError";
}

/** The subscription would not announce a change to this, so it can't be cached. */
export class NotCoveredError extends RefetchError {
  override name = "NotCoveredError";
}

/** Loads need each other's values, so none of them could finish. */
export class CycleError extends RefetchError {
  override name = "CycleError";
}

/** The request is not a recent callback signed with this secret. Answer 401. */
export class VerificationError extends RefetchError {
  override name = "VerificationError";
}
