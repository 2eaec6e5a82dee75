"""The GPU resources, for the chart's match conditions. `python -m bailiff.gpus.cel` prints the chart's file."""

from bailiff.gpus.stacks import RESOURCES, STACKS


def chart_template() -> str:
    names = ",\n".join(f"  '{name}'" for name in sorted(RESOURCES))
    partitions = "|".join(row.partitions.pattern.pattern for row in STACKS.values() if row.partitions)
    return (
        "{{/* CEL for whether `name` is a GPU resource. `make generate` writes this from bailiff/gpus/stacks.py. */}}\n"
        '{{- define "match.resource" -}}\n'
        f"name in [\n{names}]\n|| name.matches(r'^({partitions})$')\n"
        "{{- end }}"
    )


if __name__ == "__main__":
    print(chart_template())
