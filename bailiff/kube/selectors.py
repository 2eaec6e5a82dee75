"""Label selectors, as the API server reads them."""

from collections.abc import Mapping

from bailiff.kube.objects import Json


def has_labels(wanted: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    expressions = selector.get("matchExpressions") or []
    return has_labels(selector.get("matchLabels") or {}, labels) and all(satisfies(e, labels) for e in expressions)


def satisfies(expression: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression.get("key", "")), expression.get("values") or []
    match expression.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False
