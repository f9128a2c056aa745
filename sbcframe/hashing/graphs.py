"""Digest a graph by its content, whichever equal objects are shared and wherever it has cycles."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xxhash import xxh3_128_digest


@dataclass(slots=True, eq=False)
class Vertex:
    """An object, whose links are other vertices or the encodings of scalars and arrays."""

    label: bytes
    unordered: bool = False
    links: list["Link"] = field(default_factory=list)
    own: list["Link"] = field(default_factory=list)  # links not reported as separate parts
    is_name: bool = False
    digest: bytes = b"?"
    shallow: bytes = b"?"  # covers only `own`, so that an edit shows in one part only
    is_acyclic: bool = False  # no cycle can be reached from it

    def close(self) -> None:
        """Digest the vertex, after each link has been closed or found to be an ancestor."""
        links = self.links
        self.shallow = self.combine(map(shallow_digest, self.own))
        self.is_acyclic = all(isinstance(link, bytes) or link.is_acyclic for link in links)
        self.digest = self.combine(map(_digest, links)) if self.is_acyclic else b"?"

    def combine(self, pieces: Iterable[bytes]) -> bytes:
        """Digest the label with one piece per link."""
        joined = b"".join(sorted(pieces) if self.unordered else pieces)
        return b"#" + xxh3_128_digest(self.label + joined)


Link = Vertex | bytes


def shallow_digest(link: Link) -> bytes:
    """Return bytes that cover an object up to the definitions that it refers to."""
    return link if isinstance(link, bytes) else link.shallow


def _digest(link: Link) -> bytes:
    return link if isinstance(link, bytes) else link.digest


def full_digest(root: Link, vertices: Iterable[Vertex]) -> bytes:
    """Return bytes that cover all that can be reached from `root`.

    Vertices that lead to a cycle are told apart by ever longer paths, until a round separates no
    more of them (colour refinement). The set of their digests then determines the graph, up to
    the sharing of equal objects.
    """
    cyclic = [vertex for vertex in vertices if not vertex.is_acyclic]
    distinct: set[bytes] = set()
    while cyclic:
        digests = [vertex.combine(map(_digest, vertex.links)) for vertex in cyclic]
        for vertex, digest in zip(cyclic, digests, strict=True):
            vertex.digest = digest
        n_before, distinct = len(distinct), set(digests)
        if len(distinct) == n_before:
            break
    return _digest(root) + b"".join(sorted(distinct))
