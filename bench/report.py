def report(what: str, figures: str, target: str, met: bool) -> None:
    print(f"{'met ' if met else 'MISS'}  {what}: {figures} (target: {target})", flush=True)


def note(what: str, figures: str) -> None:
    """For a figure that has no target."""
    print(f"      {what}: {figures}", flush=True)
