"""Takes GPUs back from idle holders. `loop` runs the process, and `sweeper` takes each sweep through the stages.

Each folder is a stage, and imports only those above it:

model     holders, workloads and groups, owner kinds and chains, readings, reasons, reclaims
store     the one ConfigMap writer; the state
observe   who holds which GPUs, what those read, and what other life their holders show
judge     each device's verdict, each holder's clock, mass idleness
decide    each workload's next state and step; what came of a reclaim; budgets, placement and loans
act       the queue, the gate, releases and restores; the follow-up
tell      pod conditions, Events, metrics and notices
account   the ledger and findings
client    one view of a workload, and what a person may ask

`judge` and `decide` do no I/O, so `backtest` and the property tests run the very same code.
"""

import bailiff  # noqa: F401 - it makes the released import paths work
