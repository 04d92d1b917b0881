"""Kubernetes label selectors: matching labels, and comparing two selectors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from guard_defaults.api.models import LabelSelector, SelectorOperator
from guard_defaults.api.names import Object

Labels = Mapping[str, str]

OTHER = "?"
"""Not a legal label value, so it can stand for every value that no term names."""


class Term(NamedTuple):
    """One requirement on one label: an entry of `matchExpressions` or of `matchLabels`."""

    key: str
    operator: SelectorOperator
    values: frozenset[str]

    @classmethod
    def from_json(cls, expression: Object) -> Self:
        """An entry of `matchExpressions`, from an object that the API server has validated."""
        values = frozenset(expression.get("values") or ())
        return cls(expression["key"], expression["operator"], values)

    def allows(self, value: str | None) -> bool:
        """Whether the term holds for this value of its label. None means that it has no label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None

    def __str__(self) -> str:
        values = f" ({', '.join(sorted(self.values))})" if self.values else ""
        return f"{self.key} {self.operator}{values}"


@dataclass(frozen=True, slots=True)
class Selector:
    """Terms that must all hold. With none, it matches everything."""

    terms: tuple[Term, ...] = ()

    @classmethod
    def of(cls, selector: LabelSelector) -> Self:
        """The selector in a policy's spec, or a hook's."""
        return cls.from_json(selector.model_dump(by_alias=True))

    @classmethod
    def from_json(cls, selector: Object | None) -> Self:
        """A selector from an object that the API server has validated. No size limit applies."""
        labels = (selector or {}).get("matchLabels") or {}
        expressions = (selector or {}).get("matchExpressions") or ()
        equalities = [Term(key, "In", frozenset([value])) for key, value in labels.items()]
        return cls((*equalities, *map(Term.from_json, expressions)))

    def unmet(self, labels: Labels) -> Term | None:
        """The first term that the labels fail."""
        for term in self.terms:
            if not term.allows(labels.get(term.key)):
                return term
        return None

    def matches(self, labels: Labels) -> bool:
        return self.unmet(labels) is None

    def overlaps(self, other: Self) -> bool:
        """Whether some set of labels would match both selectors."""
        both = Selector(self.terms + other.terms)
        keys = {term.key for term in both.terms}
        return all(any(True for _ in both._allowed_values(key)) for key in keys)

    def implies(self, other: Self) -> bool:
        """Whether all labels that match this selector match the other too."""
        return all(
            term.allows(value)
            for term in other.terms
            for value in self._allowed_values(term.key, term.values)
        )

    def _allowed_values(
        self, key: str, also_try: frozenset[str] = frozenset()
    ) -> Iterator[str | None]:
        """The values that a label may have. OTHER stands for all unnamed ones, None for absence."""
        terms = [term for term in self.terms if term.key == key]
        candidates: set[str | None] = {None, OTHER, *also_try}
        candidates.update(*(term.values for term in terms))
        return (value for value in candidates if all(term.allows(value) for term in terms))
