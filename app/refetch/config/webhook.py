"""A `[sources.NAME.webhook]` table: how a webhook proves who sent it, and where it says what changed."""

from typing import Literal, Self

from pydantic import Field, model_validator

from refetch.config.values import FieldPath, Variable
from refetch.core.fields import HeaderName, Model

PROOFS = ("header_prefixes", "signature_header", "secret_header", "secret_path", "secret_param")
SIGNATURE_DETAILS = ("timestamp_header", "timestamp_field", "signed_text", "secret_encoding", "signature_hash")


class WebhookConfig(Model):
    # Standard Webhooks is the default proof. Svix, which wrote that standard, still sends `svix-` headers.
    header_prefixes: list[HeaderName] = Field(["webhook", "svix"], min_length=1, max_length=4)
    signature_header: HeaderName | None = None  # an HMAC
    signature_hash: Literal["sha256", "sha1"] = "sha256"
    timestamp_header: HeaderName | None = None
    # The time's label in the signature header. If unset, `t` is used if present.
    timestamp_field: str | None = Field(None, pattern=r"^\w+$")
    signed_text: str | None = None
    secret_encoding: Literal["text", "base64"] = "text"
    secret_header: HeaderName | None = None
    secret_path: FieldPath | None = None
    secret_param: str | None = None

    # Where a handshake's challenge is. It is sent back in the same form.
    challenge_param: str | None = None
    challenge_field: str | None = None
    challenge_header: HeaderName | None = None
    verify_token_env: Variable | None = None  # a secret that must come with `challenge_param`
    verify_token_param: str = "hub.verify_token"
    verification_token_field: str | None = None  # its value is kept for the operator to read

    reply_status: Literal[200, 202, 204] = 202  # only 202 has a body

    event: FieldPath = "type"
    event_header: HeaderName | None = None
    events: list[str] = ["*"]
    only: FieldPath = ""
    id: FieldPath = "data.id"
    key: FieldPath = ""  # for a list of ids, a list of the same length
    type: FieldPath = ""
    deleted: FieldPath = ""
    deleted_events: list[str] | None = None  # if unset, an event such as "deleted" or "TYPE.deleted" is a deletion

    @property
    def handshake_brings_secret(self) -> bool:
        """Whether the secret arrives in a handshake, which must then be answered before `webhook_secret_env` is set."""
        return bool(self.challenge_header or self.verification_token_field)

    @model_validator(mode="after")
    def _verify_token_guards_a_challenge(self) -> Self:
        if self.verify_token_env and not self.challenge_param:
            raise ValueError("`verify_token_env` needs `challenge_param`")
        if "verify_token_param" in self.model_fields_set and not self.verify_token_env:
            raise ValueError("`verify_token_param` needs `verify_token_env`")
        return self

    @model_validator(mode="after")
    def _has_one_proof(self) -> Self:
        given = [name for name in self.model_fields_set if getattr(self, name)]
        if len(proofs := [name for name in PROOFS if name in given]) > 1:
            raise ValueError(f"keep only one of `{proofs[0]}` and `{proofs[1]}`")
        for name in SIGNATURE_DETAILS:
            if name in given and self.signature_header is None:
                raise ValueError(f"`{name}` needs `signature_header`")
        if self.timestamp_header and self.timestamp_field:
            raise ValueError("keep only one of `timestamp_header` and `timestamp_field`")
        if self.signed_text is not None:
            if self.signed_text.count("{body}") != 1:
                raise ValueError("`signed_text` must hold {body} once")
            if ("{timestamp}" in self.signed_text) != bool(self.timestamp_header or self.timestamp_field):
                raise ValueError("{timestamp} in `signed_text` goes with `timestamp_header` or `timestamp_field`")
        return self
