def report(what: str, figures: str, target: str, met: bool) -> None:
    print(f"{'met ' if met else 'MISS'}  {what}: {figures} (target: {target})", flush=True)
