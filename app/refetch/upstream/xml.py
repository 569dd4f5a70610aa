"""Reading an XML reply as JSON, so that the same paths work on both. No I/O.

An element is a key of its parent. Its value is its text, or else an object of its children, its attributes (as
"@name") and its text (as "#text"). Elements with one name become a list. A name keeps its prefix, as in "dc:creator",
unless it is in the namespace of the root.
"""

import zlib
from collections.abc import Mapping
from typing import Any

from lxml import etree

MOST_BYTES = 50 * 1024 * 1024  # the limit that the sitemap protocol sets, before compression
_MOST_DEPTH = 100
_GZIP = b"\x1f\x8b"


def parse_xml(body: bytes) -> dict[str, Any]:
    """Raises ValueError, whose message names what the reply is."""
    parser = etree.XMLParser(target=_Builder(), no_network=True)  # type: ignore[arg-type]
    try:
        # WordPress's plugins often print blank lines before the declaration.
        document: Any = etree.fromstring(_inflated(body).lstrip(), parser)
    except (etree.XMLSyntaxError, zlib.error) as error:
        raise ValueError(f"cut-off or invalid XML ({error})") from None
    return dict(document)


def _inflated(body: bytes) -> bytes:
    """A sitemap may be a gzip file, which is sent with no Content-Encoding."""
    if not body.startswith(_GZIP):
        return body
    if len(body := zlib.decompressobj(wbits=31).decompress(body, MOST_BYTES + 1)) > MOST_BYTES:
        raise ValueError(f"XML that is larger than the limit of {MOST_BYTES // 2**20} MiB")
    return body


class _Builder:
    """The parser calls these methods as it reads."""

    def __init__(self) -> None:
        self._open: list[tuple[dict[str, Any], list[str]]] = [({}, [])]  # each open element's content and its texts
        self._prefixes = {"http://www.w3.org/XML/1998/namespace": "xml"}
        self._root_namespace: str | None = None

    def doctype(self, name: str | None, *_: object) -> None:
        if (name or "").lower() == "html":
            raise ValueError("HTML, perhaps a login page. Check `url` and credentials")
        raise ValueError("XML that has a DTD, which is refused since its entities can expand without limit")

    def start_ns(self, prefix: str | None, namespace: str) -> None:
        self._prefixes[namespace] = prefix or ""

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._open) > _MOST_DEPTH:
            raise ValueError(f"XML that is nested deeper than the limit of {_MOST_DEPTH} elements")
        if self._root_namespace is None:
            self._root_namespace = tag.rpartition("}")[0][1:]
        self._open.append(({f"@{self._name(name)}": value for name, value in attributes.items()}, []))

    def data(self, text: str) -> None:
        self._open[-1][1].append(text)

    def end(self, tag: str) -> None:
        content, texts = self._open.pop()
        text, parent, name = "".join(texts).strip(), self._open[-1][0], self._name(tag)
        value = content | {"#text": text} if content and text else content or text
        if name not in parent:
            parent[name] = value
        elif type(parent[name]) is list:
            parent[name].append(value)
        else:
            parent[name] = [parent[name], value]

    def close(self) -> dict[str, Any]:
        return self._open[0][0]

    def _name(self, tag: str) -> str:
        namespace, _, name = tag.rpartition("}")
        prefix = "" if namespace[1:] == self._root_namespace else self._prefixes.get(namespace[1:])
        return f"{prefix}:{name}" if prefix else name
